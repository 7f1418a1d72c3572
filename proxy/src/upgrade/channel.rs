//! Sends messages, descriptors and bytes over the socket pair between the two processes.
//!
//! A frame is the length of its JSON and the length of its bytes, each as a big-endian `u32`,
//! then the JSON, then the bytes. Descriptors travel with the two lengths. Every release must
//! read the frames of every earlier one, so this layout never changes.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::{MaybeUninit, discriminant};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg, sockopt,
};

use super::error::ChannelError;
use super::protocol::{CONNECTIONS_PER_MESSAGE, Message};

const DESCRIPTORS_MAX: usize = CONNECTIONS_PER_MESSAGE * 2;
const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX));
/// This limits a frame's JSON, and also its bytes.
const PART_BYTES_MAX: usize = 256 << 20;

/// Every call blocks, up to the timeout if one is set.
pub(super) struct Channel(UnixStream);

pub(super) struct Frame {
    pub(super) message: Message,
    pub(super) fds: Vec<OwnedFd>,
    pub(super) bytes: Vec<u8>,
}

impl Channel {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self(socket)
    }

    pub(super) fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.0.set_read_timeout(Some(timeout))?;
        self.0.set_write_timeout(Some(timeout))
    }

    pub(super) fn send(&self, message: &Message) -> Result<(), ChannelError> {
        self.send_with(message, &[], &[])
    }

    pub(super) fn send_with(
        &self,
        message: &Message,
        fds: &[BorrowedFd<'_>],
        bytes: &[u8],
    ) -> Result<(), ChannelError> {
        let json = serde_json::to_vec(message).map_err(io::Error::from)?;
        let header = header(json.len(), bytes.len());
        let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !ancillary.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(ChannelError::TooManyDescriptors);
        }
        let sent = retry_on_intr(|| {
            sendmsg(&self.0, &[IoSlice::new(&header)], &mut ancillary, SendFlags::NOSIGNAL)
        })
        .map_err(io::Error::from)?;

        let mut socket = &self.0;
        socket.write_all(&header[sent..])?;
        socket.write_all(&json)?;
        socket.write_all(bytes)?;
        Ok(())
    }

    /// A `Failed` message is returned as an error.
    pub(super) fn receive(&self) -> Result<Frame, ChannelError> {
        let mut lengths = [[0; 4]; 2];
        let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(lengths.as_flattened_mut())];
            recvmsg(&self.0, buffers, &mut ancillary, RecvFlags::CMSG_CLOEXEC)
        })
        .map_err(io::Error::from)?;

        let mut fds = Vec::new();
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                fds.extend(received);
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(ChannelError::OutOfDescriptors);
        }

        (&self.0).read_exact(&mut lengths.as_flattened_mut()[received.bytes..])?;
        let json = self.read_part(u32::from_be_bytes(lengths[0]))?;
        let bytes = self.read_part(u32::from_be_bytes(lengths[1]))?;
        match serde_json::from_slice(&json) {
            Ok(Message::Failed { reason }) => Err(ChannelError::PeerFailed(reason)),
            Ok(message) => Ok(Frame { message, fds, bytes }),
            Err(_) => Err(ChannelError::UnexpectedMessage),
        }
    }

    /// Receives one message, which must be the same variant as `expected`.
    pub(super) fn expect(&self, expected: &Message) -> Result<(), ChannelError> {
        if discriminant(&self.receive()?.message) != discriminant(expected) {
            return Err(ChannelError::UnexpectedMessage);
        }
        Ok(())
    }

    /// Sends `Failed` without waiting, even if the other process has stopped reading.
    pub(super) fn send_failure_now(&self, reason: &str) {
        // The socket's buffer may be full, so it is enlarged first.
        let _ = sockopt::set_socket_send_buffer_size(&self.0, PART_BYTES_MAX);
        let _ = self.0.set_nonblocking(true);
        let _ = self.send(&Message::Failed { reason: reason.to_owned() });
    }

    /// Returns the failure that the other process reported while we were still sending, if there
    /// is one. This does not wait.
    pub(super) fn unread_failure(&self) -> Option<ChannelError> {
        self.0.set_nonblocking(true).ok()?;
        match self.receive() {
            Ok(_) | Err(ChannelError::Io(_)) => None,
            Err(error) => Some(error),
        }
    }

    fn read_part(&self, length: u32) -> Result<Vec<u8>, ChannelError> {
        if length as usize > PART_BYTES_MAX {
            return Err(ChannelError::UnexpectedMessage);
        }
        // The buffer grows as bytes arrive, so a false length cannot make us allocate.
        let mut part = Vec::new();
        (&self.0).take(length.into()).read_to_end(&mut part)?;
        if part.len() < length as usize {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Ok(part)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn header(json_length: usize, bytes_length: usize) -> Vec<u8> {
    [(json_length as u32).to_be_bytes(), (bytes_length as u32).to_be_bytes()].concat()
}

/// Receives `bytes` as they are, and then as the JSON of a frame. They must fit a socket's buffer.
#[cfg(fuzzing)]
pub(crate) fn fuzz_channel(bytes: &[u8]) {
    for header in [Vec::new(), header(bytes.len(), 0)] {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(&[&header, bytes].concat()).unwrap();
        drop(theirs);
        let channel = Channel::new(ours);
        while let Ok(frame) = channel.receive() {
            serde_json::to_vec(&frame.message).unwrap();
        }
    }
}
