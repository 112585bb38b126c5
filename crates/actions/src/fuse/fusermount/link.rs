//! The way to an agent that may be starting, as at a boot or an upgrade.

use std::io::{self, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use mountwarden_node::paths::{FUSE_DIR_IN_CONTAINER, FUSE_SOCKET_NAME};
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, SocketAddrUnix, SocketFlags};

use crate::fuse::protocol::{self, Reply, Request};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const START_TIMEOUT_VARIABLE: &str = "MOUNTWARDEN_AGENT_TIMEOUT";
const START_TIMEOUT_SECONDS: u64 = 60;
const PAUSE: Duration = Duration::from_millis(100);

/// The error of an agent that is not there, or went away before its answer.
#[derive(Debug, thiserror::Error)]
#[error("mountwarden-agent stopped before it answered")]
pub struct AgentAway;

/// Repeats `attempt` for as long as it fails with [`AgentAway`], up to the timeout.
pub fn with_retries<T>(quiet: bool, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let seconds = match std::env::var(START_TIMEOUT_VARIABLE) {
        Ok(text) => {
            text.parse().with_context(|| format!("{START_TIMEOUT_VARIABLE} is not in seconds"))?
        }
        Err(_) => START_TIMEOUT_SECONDS,
    };
    let (started, mut is_announced) = (Instant::now(), quiet);
    loop {
        match attempt() {
            Err(error) if error.is::<AgentAway>() => {}
            result => return result,
        }
        ensure!(
            started.elapsed().as_secs() < seconds,
            "mountwarden-agent is not running on this node; gave up after {seconds} seconds"
        );
        if !std::mem::replace(&mut is_announced, true) {
            let _ = writeln!(
                io::stderr(),
                "fusermount: waiting up to {seconds} seconds for mountwarden-agent"
            );
        }
        std::thread::sleep(PAUSE);
    }
}

pub struct Link(OwnedFd);

impl Link {
    pub fn connect() -> Result<Self> {
        let socket = protocol::socket(SocketFlags::empty())?;
        set_socket_timeout(&socket, Timeout::Send, Some(ANSWER_TIMEOUT))?;
        set_socket_timeout(&socket, Timeout::Recv, Some(ANSWER_TIMEOUT))?;
        let dir = Path::new(FUSE_DIR_IN_CONTAINER);
        match net::connect(&socket, &SocketAddrUnix::new(dir.join(FUSE_SOCKET_NAME))?) {
            Err(_) if !dir.exists() => bail!(
                "this container has no FUSE: it needs the pod annotation mountwarden/fuse, and a fuse grant"
            ),
            Err(Errno::NOENT | Errno::CONNREFUSED) => bail!(AgentAway),
            other => other.map(|()| Self(socket)).context("reaching mountwarden-agent"),
        }
    }

    pub fn send(&self, request: &Request, descriptor: Option<BorrowedFd>) -> Result<()> {
        protocol::send(&self.0, request, descriptor).map_err(explain)
    }

    pub fn finish_sending(&self) -> Result<()> {
        Ok(net::shutdown(&self.0, net::Shutdown::Write)?)
    }

    pub fn expect(&self, wanted: Reply) -> Result<Option<OwnedFd>> {
        match protocol::receive(&self.0).map_err(explain)? {
            Some((reply, descriptor)) if reply == wanted => Ok(descriptor),
            Some((Reply::Refused(why), _)) => bail!("mountwarden refused: {why}"),
            Some(_) => bail!("mountwarden-agent answered out of turn"),
            None => bail!(AgentAway),
        }
    }
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    let from_io = || Errno::from_io_error(error.downcast_ref()?);
    match error.downcast_ref::<Errno>().copied().or_else(from_io) {
        Some(Errno::PIPE | Errno::CONNRESET) => AgentAway.into(),
        _ => error.context("mountwarden-agent did not answer"),
    }
}
