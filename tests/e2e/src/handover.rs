//! The framing of the hand-over between an old process and its successor.
//!
//! It is written independently of hawser's own, so that a change to either fails the tests.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde_json::Value;

/// The lengths of the JSON and of the bytes, each as a big-endian `u32`.
const HEADER_BYTES: usize = 8;
/// The kernel passes at most 253 descriptors in one message.
const RIGHTS_BYTES: usize = rustix::cmsg_space!(ScmRights(253));

pub struct Frame {
    pub message: Value,
    pub fds: Vec<OwnedFd>,
    /// What the connections in the message have read and not yet sent.
    pub bytes: Vec<u8>,
}

impl Frame {
    /// Makes a frame with no descriptors and no bytes.
    pub fn new(message: Value) -> Self {
        Self { message, fds: Vec::new(), bytes: Vec::new() }
    }

    /// Returns the header, the JSON and the bytes. Only [`Frame::send`] can pass descriptors.
    pub fn encode(&self) -> Vec<u8> {
        let json = self.message.to_string().into_bytes();
        let json_length = (json.len() as u32).to_be_bytes();
        let bytes_length = (self.bytes.len() as u32).to_be_bytes();
        [&json_length[..], &bytes_length, &json, &self.bytes].concat()
    }

    pub fn send(&self, mut socket: &UnixStream) -> io::Result<()> {
        let encoded = self.encode();
        let fds: Vec<_> = self.fds.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); RIGHTS_BYTES];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        rights.push(SendAncillaryMessage::ScmRights(&fds));
        let header = IoSlice::new(&encoded[..HEADER_BYTES]);
        let sent = sendmsg(socket, &[header], &mut rights, SendFlags::NOSIGNAL)?;
        socket.write_all(&encoded[sent..])
    }

    pub fn receive(mut socket: &UnixStream) -> io::Result<Self> {
        let mut header = [[0; 4]; 2];
        let mut space = [MaybeUninit::uninit(); RIGHTS_BYTES];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(header.as_flattened_mut())];
        let read = recvmsg(socket, buffers, &mut rights, RecvFlags::CMSG_CLOEXEC)?.bytes;
        socket.read_exact(&mut header.as_flattened_mut()[read..])?;
        let mut fds = Vec::new();
        for message in rights.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                fds.extend(received);
            }
        }
        let [mut json, mut bytes] =
            header.map(|length| vec![0; u32::from_be_bytes(length) as usize]);
        socket.read_exact(&mut json)?;
        socket.read_exact(&mut bytes)?;
        Ok(Self { message: serde_json::from_slice(&json)?, fds, bytes })
    }
}
