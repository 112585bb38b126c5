//! Makes a FUSE file system in a container's user and PID namespaces, so that its daemon sees the
//! ids and pids that it would with privilege. No thread can join those, so the agent runs itself.

use std::convert::Infallible;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mountwarden_linux::mounts::{Flags, NewFileSystem};
use mountwarden_linux::{Process, fd, visit};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpid};
use serde::{Deserialize, Serialize};

use super::{launcher, protocol};

/// The agent's argument that makes it a mounter.
pub const ARGUMENT: &str = "--mount-in-container";
/// A daemon that asked for synchronous start-up has this long to answer.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub container: Process,
    pub user_namespace: bool,
    /// The kernel's parameters, but for `fd`. A switch has no value.
    pub parameters: Vec<(String, Option<String>)>,
}

/// The mounter's messages: a descriptor, or why there is none.
type Made = Result<(), String>;

/// The agent's handle on a mounter. Dropping it ends the mounter.
pub(super) struct Mounter {
    unreaped: Option<Pid>,
    socket: OwnedFd,
}

impl Mounter {
    /// Returns it with the device for the daemon, and the file system that is yet to be created.
    pub fn start(order: &Order) -> Result<(Self, OwnedFd, NewFileSystem)> {
        let (socket, theirs) = protocol::socket_pair()?;
        set_socket_timeout(&socket, Timeout::Recv, Some(TIMEOUT))?;
        let mounter = Self { unreaped: Some(launcher::launch(theirs)?), socket };
        protocol::send(&mounter.socket, order, None)?;
        let (device, file_system) = (mounter.next()?, NewFileSystem(mounter.next()?));
        Ok((mounter, device, file_system))
    }

    fn next(&self) -> Result<OwnedFd> {
        let (made, descriptor): (Made, _) =
            protocol::receive(&self.socket)?.context("the mounter was killed")?;
        made.map_err(anyhow::Error::msg)?;
        descriptor.context("the mounter sent no descriptor")
    }

    /// A mount that is attached nowhere yet.
    pub fn mount(mut self, file_system: NewFileSystem, flags: Flags) -> Result<OwnedFd> {
        protocol::send(&self.socket, &(), None)?;
        match protocol::receive::<Made>(&self.socket) {
            Ok(None) => {}
            Ok(Some((made, _))) => bail!(made.err().unwrap_or_default()),
            Err(_) => bail!("the daemon did not answer in {} seconds", TIMEOUT.as_secs()),
        }
        let created = match self.reap().context("the mounter was killed")? {
            0 => Ok(()),
            errno => Err(Errno::from_raw_os_error(errno)),
        };
        file_system.mount_after(created, flags)
    }

    fn reap(&mut self) -> Option<i32> {
        waitpid(Some(self.unreaped.take()?), WaitOptions::empty()).ok()??.1.exit_status()
    }
}

impl Drop for Mounter {
    /// Waits for its child too, which holds the socket. One that the kernel cannot kill so keeps a
    /// thread, and a container has only a few.
    fn drop(&mut self) {
        if let Some(pid) = self.unreaped {
            let _ = kill_process_group(pid, Signal::KILL);
            self.reap();
        }
        let _ = set_socket_timeout(&self.socket, Timeout::Recv, None);
        while let Ok(Some(_)) = protocol::receive::<Made>(&self.socket) {}
    }
}

/// The mounter's whole life. It returns only if it fails.
pub fn run() {
    let agent = std::io::stdin();
    let Err(error) = obey(&agent);
    let _ = protocol::send(&agent, &Made::Err(format!("{error:#}")), None);
}

fn obey(agent: impl AsFd + Copy) -> Result<Infallible> {
    let (order, _): (Order, _) = protocol::receive(agent)?.context("the agent has gone")?;
    let devices = fd::open_exact("/dev".as_ref(), fd::HANDLE)?;
    visit::join(order.container, order.user_namespace)
        .context("entering the container's namespaces, which the agent's unit must not restrict")?;
    // The kernel takes only a device that was opened in the mount's user namespace.
    let device = rustix::fs::openat(devices, "fuse", OFlags::RDWR, Mode::empty())
        .context("opening the node's /dev/fuse")?;
    let fuse = NewFileSystem::open("fuse")?;
    fuse.set("fd", device.as_raw_fd().to_string())?;
    for (key, value) in &order.parameters {
        value.as_ref().map_or_else(|| fuse.enable(key), |value| fuse.set(key, value))?;
    }
    for descriptor in [&device, &fuse.0] {
        protocol::send(agent, &Made::Ok(()), Some(descriptor.as_fd()))?;
    }
    ensure!(protocol::receive::<()>(agent)?.is_some(), "the agent has gone");
    visit::create_and_exit(&fuse)
}
