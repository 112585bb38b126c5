//! Tells the agent, if it runs, that there is something to look at.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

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
    let _ = send(notice);
}

/// Waits a moment for the agent to act on the notice. Returns whether it did.
pub fn notify_and_wait(notice: &Notice) -> bool {
    let wait = || {
        let mut stream = send(notice)?;
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(Duration::from_secs(2)))?;
        stream.read_exact(&mut [0])
    };
    wait().is_ok()
}

fn send(notice: &Notice) -> io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &SocketAddrUnix::new(AGENT_SOCKET)?)?;
    let mut stream = UnixStream::from(socket);
    stream.write_all(&serde_json::to_vec(notice)?)?;
    stream.shutdown(std::net::Shutdown::Write)?;
    Ok(stream)
}
