//! ttrpc, over the two channels that NRI multiplexes onto one socket.
//!
//! The `ttrpc` crate does not fit: it wants a socket to itself, and rejects a message of over
//! 4 MiB. containerd 1.7 lists all of a node's containers in one, so a tenant with large
//! environments could keep the plugin from ever connecting.

use std::io::{self, Read, Write};

use prost::Message;

/// The engine's calls to the plugin.
pub const PLUGIN_CHANNEL: u32 = 1;
/// The plugin's calls to the engine.
pub const ENGINE_CHANNEL: u32 = 2;

pub const REQUEST: u8 = 1;
pub const RESPONSE: u8 = 2;

const HEADER_BYTES: usize = 10;
/// The engine drops a plugin whose frame is larger than the buffer that it reads into.
const MAX_FRAME_BYTES: usize = 4096;
/// It also drops one that gets 256 frames ahead of it.
pub const MAX_SEND_BYTES: usize = 128 * MAX_FRAME_BYTES;

#[derive(Message)]
pub struct Request {
    #[prost(string, tag = "1")]
    pub service: String,
    #[prost(string, tag = "2")]
    pub method: String,
    #[prost(bytes = "vec", tag = "3")]
    pub payload: Vec<u8>,
    #[prost(uint64, tag = "4")]
    pub timeout_nanos: u64,
}

#[derive(Message)]
pub struct Response {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(bytes = "vec", tag = "2")]
    pub payload: Vec<u8>,
}

/// As in gRPC, where 0 is success.
#[derive(Message)]
pub struct Status {
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}

/// One ttrpc message.
#[derive(Debug, PartialEq)]
pub struct Packet {
    pub channel: u32,
    pub stream: u32,
    pub kind: u8,
    pub body: Vec<u8>,
}

impl Packet {
    pub fn write_to(&self, socket: &mut impl Write) -> io::Result<()> {
        let length = |bytes: &[u8]| (bytes.len() as u32).to_be_bytes();
        let message =
            [&length(&self.body)[..], &self.stream.to_be_bytes(), &[self.kind, 0], &self.body];
        let mut frames = Vec::new();
        for frame in message.concat().chunks(MAX_FRAME_BYTES) {
            frames.extend([&self.channel.to_be_bytes()[..], &length(frame), frame].concat());
        }
        socket.write_all(&frames)
    }
}

/// Puts messages together from frames, which may cut them anywhere.
#[derive(Default)]
pub struct Assembler {
    /// By channel.
    pending: [Vec<u8>; 2],
}

fn number_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}

impl Assembler {
    /// Reads one frame, and returns the messages that it completes.
    pub fn read_frame(&mut self, socket: &mut impl Read) -> io::Result<Vec<Packet>> {
        let mut number = || {
            let mut bytes = [0; 4];
            socket.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes))
        };
        let (channel, length) = (number()?, number()?);
        let pending =
            (self.pending.get_mut(channel.wrapping_sub(1) as usize)).ok_or_else(|| {
                io::Error::other(format!("a frame is for the unknown channel {channel}"))
            })?;
        if socket.take(length.into()).read_to_end(pending)? < length as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut packets = Vec::new();
        while let Some((length, stream)) = number_at(pending, 0).zip(number_at(pending, 4))
            && pending.len() >= HEADER_BYTES + length as usize
        {
            let rest = pending.split_off(HEADER_BYTES + length as usize);
            let mut body = std::mem::replace(pending, rest);
            let kind = body[8];
            body.drain(..HEADER_BYTES);
            packets.push(Packet { channel, stream, kind, body });
        }
        Ok(packets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(channel: u32, bytes: &[u8]) -> Vec<u8> {
        [&channel.to_be_bytes()[..], &(bytes.len() as u32).to_be_bytes(), bytes].concat()
    }

    fn read_all(mut bytes: &[u8]) -> io::Result<Vec<Packet>> {
        let (mut assembler, mut packets) = (Assembler::default(), Vec::new());
        while !bytes.is_empty() {
            packets.extend(assembler.read_frame(&mut bytes)?);
        }
        Ok(packets)
    }

    #[test]
    fn messages_come_whole_wherever_frames_cut_them_and_whatever_comes_between() {
        let two = b"\0\0\0\x02\0\0\0\x01\x01\0ab\0\0\0\0\0\0\0\x03\x01\0";
        let other = frame(ENGINE_CHANNEL, b"\0\0\0\0\0\0\0\x09\x02\0");
        for cut in 0..=two.len() {
            let (start, end) = two.split_at(cut);
            let frames = [frame(PLUGIN_CHANNEL, start), other.clone(), frame(PLUGIN_CHANNEL, end)];
            let mut packets = read_all(&frames.concat()).unwrap();
            packets.sort_by_key(|packet| packet.stream);
            let seen = Vec::from_iter(packets.iter().map(|it| (it.channel, it.stream, &*it.body)));
            assert_eq!(seen, [(1, 1, &b"ab"[..]), (1, 3, b""), (2, 9, b"")], "cut at {cut}");
        }
    }

    #[test]
    fn a_message_of_over_4_mib_is_written_in_small_frames_and_read_back() {
        let packet = Packet { channel: 1, stream: 5, kind: REQUEST, body: vec![7; 5 << 20] };
        let mut bytes = Vec::new();
        packet.write_to(&mut bytes).unwrap();
        assert_eq!(number_at(&bytes, 4), Some(4096));
        assert!(read_all(&bytes).unwrap() == [packet]);
    }

    #[test]
    fn a_frame_that_is_cut_short_or_has_no_channel_is_an_error() {
        assert!(read_all(&frame(1, b"abc")[..10]).is_err());
        assert!([0, 3].iter().all(|&channel| read_all(&frame(channel, b"")).is_err()));
    }
}
