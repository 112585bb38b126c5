//! Tells the agent, if it runs, that there is something to look at.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result};
use mountwarden_linux::files;
use serde::{Deserialize, Serialize};

use crate::paths::{AGENT_LOCK, AGENT_SOCKET, RUN_DIR};
use crate::{Key, daemon_socket};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// This record has been written or removed.
    Changed(Key),
    /// A container is being killed, and may be stuck on a FUSE daemon.
    Killing,
    Ping,
}

/// Makes the caller the node's one agent, until the file is closed.
pub fn become_agent() -> Result<File> {
    files::make_dirs(RUN_DIR, 0o700)?;
    let lock = File::options().create(true).append(true).open(AGENT_LOCK)?;
    files::lock(&lock, Duration::from_secs(2)).context("another agent is running")?;
    // An earlier release wrote here that its shim may leave a container to it to record.
    lock.set_len(0)?;
    Ok(lock)
}

/// Sends a notice. Never waits. A notice that is lost is made up for when the agent starts.
pub fn notify(notice: &Notice) {
    let _ = daemon_socket::send(AGENT_SOCKET, notice);
}

/// Waits a moment for the agent to act on the notice. Returns whether it did.
pub fn notify_and_wait(notice: &Notice) -> bool {
    daemon_socket::send_and_wait(AGENT_SOCKET, notice, Duration::from_secs(2))
}
