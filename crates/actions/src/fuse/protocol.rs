//! What the stand-in and the agent say to each other: packets of JSON, some with a descriptor.
//! A container keeps its stand-in across upgrades, so these messages only ever gain variants.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const MAX_PACKET: usize = 8 << 10;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// With the mount point's descriptor. Answered by [`Reply::Device`].
    Mount { options: String },
    /// The daemon is ready for the mount.
    Proceed,
    /// With the mount's descriptor. The sender then closes that, and its end for writing.
    Unmount { lazy: bool },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// With the descriptor of `/dev/fuse` that the mount will use.
    Device,
    Done,
    Refused(String),
}

pub fn socket(flags: SocketFlags) -> std::io::Result<OwnedFd> {
    let flags = flags | SocketFlags::CLOEXEC;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?)
}

pub fn socket_pair() -> std::io::Result<(OwnedFd, OwnedFd)> {
    Ok(net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

pub fn send_bytes(
    socket: impl AsFd,
    bytes: &[u8],
    descriptor: Option<BorrowedFd>,
) -> std::io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

pub fn send(
    socket: impl AsFd,
    message: &impl Serialize,
    descriptor: Option<BorrowedFd>,
) -> Result<()> {
    Ok(send_bytes(socket, &serde_json::to_vec(message)?, descriptor)?)
}

/// The next message. `None` once the other side has finished.
pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> Result<Option<(T, Option<OwnedFd>)>> {
    let mut packet = [0; MAX_PACKET];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut packet)],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )
    .context("waiting for a message")?;
    let mut descriptors: Vec<_> = (control.drain())
        .filter_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
            _ => None,
        })
        .flatten()
        .collect();
    ensure!(
        !received.flags.contains(ReturnFlags::TRUNC),
        "the message is over the limit of {MAX_PACKET} bytes"
    );
    ensure!(descriptors.len() <= 1, "the message has more than one descriptor");
    if received.bytes == 0 {
        return Ok(None);
    }
    let message = mountwarden_policy::spec::parse_json(&packet[..received.bytes])
        .context("the message is malformed")?;
    Ok(Some((message, descriptors.pop())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_a_damaged_request_is_refused_or_read_as_a_whole_request() {
        let rounds = std::env::var("FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap());
        let (ours, theirs) = socket_pair().unwrap();
        let mut random = fastrand::Rng::with_seed(2);
        let (mut read, mut refused) = (0, 0);
        for _ in 0..rounds {
            let samples = [
                Request::Mount { options: "ro,fsname=a\\,b".into() },
                Request::Unmount { lazy: true },
            ];
            let mut packet = serde_json::to_vec(&random.choice(samples).unwrap()).unwrap();
            for _ in 0..random.usize(..3) {
                let at = random.usize(..packet.len());
                match random.u8(..3) {
                    0 => packet[at] = random.u8(..),
                    1 => packet.truncate(at + 1),
                    _ => packet.insert(at, random.choice(*b"{}[]\",\\").unwrap()),
                }
            }
            send_bytes(&theirs, &packet, None).unwrap();
            match receive::<Request>(&ours) {
                Ok(request) => {
                    assert_eq!(request.unwrap().0, serde_json::from_slice(&packet).unwrap());
                    read += 1;
                }
                Err(error) => {
                    assert!(!format!("{error:#}").contains(char::is_control), "{error:#}");
                    refused += 1;
                }
            }
        }
        assert!(read > 0 && refused > 0);

        send_bytes(&theirs, &[b' '; MAX_PACKET + 1], None).unwrap();
        assert!(receive::<Request>(&ours).unwrap_err().to_string().contains("over the limit"));
    }
}
