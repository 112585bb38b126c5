//! Speaks to the agent over a container's FUSE socket, as any process in that container could.

use std::io::{IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use crate::shell::TIMEOUT;

pub const MOUNT: &[u8] = br#"{"mount":{"options":""}}"#;

pub struct Call(pub UnixStream);

impl Call {
    pub fn from_container(pid: u64) -> Self {
        let socket =
            net::socket(net::AddressFamily::UNIX, net::SocketType::SEQPACKET, None).unwrap();
        let path = format!("/proc/{pid}/root/dev/.mountwarden/socket");
        net::connect(&socket, &net::SocketAddrUnix::new(path).unwrap()).unwrap();
        let stream = UnixStream::from(socket);
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self(stream)
    }

    pub fn send(&mut self, request: &[u8], descriptor: &OwnedFd) -> &mut Self {
        let mut space = [MaybeUninit::uninit(); 64];
        let (mut control, descriptors) =
            (SendAncillaryBuffer::new(&mut space), [descriptor.as_fd()]);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        net::sendmsg(&self.0, &[IoSlice::new(request)], &mut control, SendFlags::empty()).unwrap();
        self
    }

    /// Drops a descriptor that comes with it.
    pub fn reply(&mut self) -> String {
        let mut reply = [0; 4096];
        let length = self.0.read(&mut reply).unwrap();
        String::from_utf8_lossy(&reply[..length]).into_owned()
    }
}

/// As a FUSE daemon takes its device from `fusermount`.
pub fn receive_descriptor(socket: &UnixStream) -> OwnedFd {
    let mut space = [MaybeUninit::uninit(); 64];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
        .unwrap();
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut descriptors)) => descriptors.next().unwrap(),
        _ => panic!("no descriptor came"),
    }
}
