//! Tells the agent, if it runs, that there is something to look at.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::daemon_socket;
use crate::paths::AGENT_SOCKET;
use crate::state::record::Key;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// This record has been written or removed.
    Changed(Key),
    /// A container is being killed, and may be stuck on a FUSE daemon.
    Killing,
    Ping,
}

/// Never waits. A notice that is lost is made up for when the agent starts.
pub fn notify(notice: &Notice) {
    let _ = daemon_socket::send(AGENT_SOCKET, notice);
}

/// Waits a moment for the agent to act on the notice. Returns whether it did.
pub fn notify_and_wait(notice: &Notice) -> bool {
    daemon_socket::send_and_wait(AGENT_SOCKET, notice, Duration::from_secs(2))
}
