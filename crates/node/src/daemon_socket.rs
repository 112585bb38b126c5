//! One message of JSON to a daemon of ours, which may be away, stopped or busy.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::Serialize;

/// Never waits.
pub fn send(path: &str, message: &impl Serialize) -> io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    let mut stream = UnixStream::from(socket);
    stream.write_all(&serde_json::to_vec(message)?)?;
    stream.shutdown(std::net::Shutdown::Write)?;
    Ok(stream)
}

/// Returns whether the daemon said in time that it has acted on the message.
pub fn send_and_wait(path: &str, message: &impl Serialize, timeout: Duration) -> bool {
    let wait = || {
        let mut stream = send(path, message)?;
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.read_exact(&mut [0])
    };
    wait().is_ok()
}
