//! The one thread that starts mounters.
//!
//! A child begins with copies of its parent's descriptors. Closing a tenant's can wait for ever,
//! and holding one makes a mount busy. So this thread has a table of its own, with none of those.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result};
use mountwarden_linux::{fd, sys, visit};
use mountwarden_node::paths::AGENT;
use rustix::process::Pid;

use super::{mounter, protocol};
use crate::threads::lock;

static REQUESTS: OnceLock<Mutex<OwnedFd>> = OnceLock::new();

/// Call it before anything is opened, since the thread keeps a copy of what is.
pub fn start() -> Result<()> {
    // What the agent's own parent left open would go with a mounter into a container.
    sys::close_others_on_exec()?;
    let (ours, theirs) = protocol::socket_pair()?;
    sys::spawn_with_own_files(theirs, serve).context("starting a thread")?;
    REQUESTS.get_or_init(|| Mutex::new(ours));
    Ok(())
}

/// Starts a mounter in a process group of its own, with `socket` as its only file.
pub(super) fn launch(socket: OwnedFd) -> Result<Pid> {
    let launcher = lock(REQUESTS.get().context("the launcher was not started")?);
    protocol::send(&*launcher, &(), Some(socket.as_fd()))?;
    let (pid, _): (Result<i32, String>, _) =
        protocol::receive(&*launcher)?.context("the launcher has ended")?;
    Pid::from_raw(pid.map_err(anyhow::Error::msg)?).context("the mounter has no pid")
}

fn serve(requests: OwnedFd) {
    while let Ok(Some(((), socket))) = protocol::receive(&requests) {
        let pid = spawn(socket).map_err(|error| format!("starting a mounter: {error:#}"));
        let _ = protocol::send(&requests, &pid, None);
    }
}

fn spawn(socket: Option<OwnedFd>) -> Result<u32> {
    let (socket, program) = (socket.context("too many open files")?, visit::own_program()?);
    let mut command = Command::new(fd::proc_path(&program));
    command.arg0(AGENT).arg(mounter::ARGUMENT).env_clear().process_group(0);
    command.stdout(socket.try_clone()?).stderr(socket.try_clone()?).stdin(socket);
    Ok(command.spawn()?.id())
}
