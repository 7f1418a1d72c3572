//! Sends messages, descriptors and bytes over the socket pair between the two processes.
//!
//! A frame is the length of its JSON and the length of its bytes, each as a big-endian `u32`,
//! then the JSON, then the bytes. Descriptors travel with the two lengths. Every release must
//! read the frames of every earlier one, so this layout never changes.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::{MaybeUninit, discriminant};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recv, recvmsg, send, sendmsg, sockopt,
};

use super::error::ChannelError;
use super::protocol::{CONNECTIONS_PER_MESSAGE, Message};

const SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL.union(SendFlags::DONTWAIT);
const DESCRIPTORS_MAX: usize = CONNECTIONS_PER_MESSAGE * 2;
const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX));
/// This limits a frame's JSON, and also its bytes.
const PART_BYTES_MAX: usize = 256 << 20;
/// The child's messages are short, and the parent must not run out of memory for a faulty one.
const PART_BYTES_FROM_CHILD_MAX: usize = 1 << 20;

/// Every call blocks, until the deadline if there is one.
pub(super) struct Channel {
    socket: UnixStream,
    deadline: Option<Instant>,
    received_part_max: usize,
}

pub(super) struct Frame {
    pub(super) message: Message,
    pub(super) fds: Vec<OwnedFd>,
    pub(super) bytes: Vec<u8>,
}

impl Channel {
    pub(super) fn to_parent(socket: UnixStream) -> Self {
        Self { socket, deadline: None, received_part_max: PART_BYTES_MAX }
    }

    pub(super) fn to_child(socket: UnixStream) -> Self {
        Self { socket, deadline: None, received_part_max: PART_BYTES_FROM_CHILD_MAX }
    }

    /// From `deadline` on, a call that would have to wait fails with `TimedOut`.
    pub(super) fn set_deadline(&mut self, deadline: Instant) {
        self.deadline = Some(deadline);
    }

    /// Fails with `TimedOut` from the deadline on.
    pub(super) fn check_deadline(&self) -> io::Result<()> {
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(())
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
        let sent = self.when_ready(PollFlags::OUT, || {
            sendmsg(&self.socket, &[IoSlice::new(&header)], &mut ancillary, SEND_FLAGS)
        })?;
        for mut rest in [&header[sent..], &json, bytes] {
            while !rest.is_empty() {
                let sent =
                    self.when_ready(PollFlags::OUT, || send(&self.socket, rest, SEND_FLAGS))?;
                rest = &rest[sent..];
            }
        }
        Ok(())
    }

    /// A `Failed` message is returned as an error.
    pub(super) fn receive(&self) -> Result<Frame, ChannelError> {
        let mut lengths = [[0; 4]; 2];
        let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let received = self.when_ready(PollFlags::IN, || {
            let buffers = &mut [IoSliceMut::new(lengths.as_flattened_mut())];
            let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
            recvmsg(&self.socket, buffers, &mut ancillary, flags)
        })?;

        let mut fds = Vec::new();
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                fds.extend(received);
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(ChannelError::OutOfDescriptors);
        }

        Reader(self).read_exact(&mut lengths.as_flattened_mut()[received.bytes..])?;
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
    pub(super) fn send_failure_now(&mut self, reason: &str) {
        // The socket's buffer may be full, so it is enlarged first.
        let _ = sockopt::set_socket_send_buffer_size(&self.socket, PART_BYTES_MAX);
        self.set_deadline(Instant::now());
        let _ = self.send(&Message::Failed { reason: reason.to_owned() });
    }

    /// Returns the failure that the other process reported while we were still sending, if there
    /// is one. This does not wait.
    pub(super) fn unread_failure(&mut self) -> Option<ChannelError> {
        self.set_deadline(Instant::now());
        match self.receive() {
            Ok(_) | Err(ChannelError::Io(_)) => None,
            Err(error) => Some(error),
        }
    }

    fn read_part(&self, length: u32) -> Result<Vec<u8>, ChannelError> {
        if length as usize > self.received_part_max {
            return Err(ChannelError::UnexpectedMessage);
        }
        // The buffer grows as bytes arrive, so a false length cannot make us allocate.
        let mut part = Vec::new();
        Reader(self).take(length.into()).read_to_end(&mut part)?;
        if part.len() < length as usize {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Ok(part)
    }

    /// Repeats a non-blocking `call` until it no longer has to wait for `readiness`. A socket's own
    /// timeouts would not do, because they start again with every byte.
    fn when_ready<T>(
        &self,
        readiness: PollFlags,
        mut call: impl FnMut() -> Result<T, Errno>,
    ) -> io::Result<T> {
        loop {
            match call() {
                Err(Errno::AGAIN | Errno::INTR) => {}
                result => return Ok(result?),
            }
            self.check_deadline()?;
            let left = self.deadline.map(|at| at.saturating_duration_since(Instant::now()));
            let timeout = left.and_then(|left| Timespec::try_from(left).ok());
            match poll(&mut [PollFd::new(&self.socket, readiness)], timeout.as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }
}

/// Reads a channel's bytes within its deadline.
struct Reader<'a>(&'a Channel);

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(channel) = self;
        let receive = || recv(&channel.socket, &mut *buffer, RecvFlags::DONTWAIT);
        let (received, _) = channel.when_ready(PollFlags::IN, receive)?;
        Ok(received)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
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
        io::Write::write_all(&mut theirs, &[&header, bytes].concat()).unwrap();
        drop(theirs);
        let channel = Channel::to_parent(ours);
        while let Ok(frame) = channel.receive() {
            serde_json::to_vec(&frame.message).unwrap();
        }
    }
}
