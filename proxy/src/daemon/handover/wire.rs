//! What an old process and its successor say to each other, over a socket pair.
//!
//! Every release must be able to take over from every earlier one. So the framing, and all
//! messages but `Memento` and `Connections`, may only ever gain optional fields. Those two are
//! sent only between equal `VERSION`s.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use hawser_health::{Address, AdminState, HealthSnapshot};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg, sockopt,
};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// Set for a successor, whose standard input is then its end of the pair.
pub(super) const VARIABLE: &str = "HAWSER_INTERNAL_HANDOVER";
/// The kernel passes at most 253 descriptors in one message.
pub(super) const CONNECTIONS_PER_MESSAGE: usize = 120;
const DESCRIPTORS_MAX: usize = CONNECTIONS_PER_MESSAGE * 2;
const PART_BYTES_MAX: usize = 256 << 20;

/// In the order in which they are sent.
#[derive(Serialize, Deserialize)]
#[serde(tag = "message", rename_all = "snake_case")]
pub(super) enum Message {
    /// New to old, at any time. Old to new, in place of `Yours`.
    Failed {
        reason: String,
    },
    /// New to old.
    Hello {
        handover: u32,
        version: String,
        pid: u32,
    },
    /// With the lock if there is one, then the listeners.
    Port {
        service: String,
        requested: SocketAddr,
        shared: bool,
        has_lock: bool,
    },
    /// With the control socket or the metrics listener.
    Door {
        place: String,
    },
    Words {
        service: String,
        words: BTreeMap<Address, AdminState>,
    },
    Memento {
        service: String,
        memento: HealthSnapshot,
    },
    /// The end of the above. `connections` is about how many will follow.
    Offered {
        connections: u32,
    },
    /// New to old: everything that can fail has been done.
    Prepared,
    /// With one or two sockets for each, and their unsent bytes.
    Connections {
        connections: Vec<Connection>,
    },
    Sent,
    /// New to old.
    Received,
    /// The old process will not touch any of it again.
    Yours,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Connection {
    pub(super) service: String,
    pub(super) backend: Option<Address>,
    /// For each half: how many bytes are unsent, and whether it has ended.
    pub(super) halves: [(usize, bool); 2],
}

pub(super) struct Frame {
    pub(super) message: Message,
    pub(super) fds: Vec<OwnedFd>,
    pub(super) bytes: Vec<u8>,
}

/// This project's tests set the variable to play a release with another version.
pub(super) fn version() -> u32 {
    std::env::var("HAWSER_TEST_HANDOVER_VERSION")
        .ok()
        .and_then(|version| version.parse().ok())
        .unwrap_or(VERSION)
}

pub(super) struct Wire(pub(super) UnixStream);

impl Wire {
    pub(super) fn set_limit(&self, limit: Duration) -> io::Result<()> {
        self.0.set_read_timeout(Some(limit))?;
        self.0.set_write_timeout(Some(limit))
    }

    pub(super) fn say(&self, message: &Message) -> io::Result<()> {
        self.send(message, &[], &[])
    }

    /// Two lengths, which carry the descriptors, then the JSON and the bytes.
    pub(super) fn send(
        &self,
        message: &Message,
        fds: &[BorrowedFd<'_>],
        bytes: &[u8],
    ) -> io::Result<()> {
        let json = serde_json::to_vec(message)?;
        let head = [json.len(), bytes.len()].map(|length| (length as u32).to_be_bytes()).concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !rights.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::Error::other("too many descriptors for one message"));
        }
        let sent = retry_on_intr(|| {
            sendmsg(&self.0, &[IoSlice::new(&head)], &mut rights, SendFlags::NOSIGNAL)
        })?;
        [&head[sent..], &json, bytes].into_iter().try_for_each(|part| (&self.0).write_all(part))
    }

    /// The other side's own word on why it failed becomes the error.
    pub(super) fn receive(&self) -> io::Result<Frame> {
        let mut head = [[0; 4]; 2];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX))];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        let mut receive = || {
            recvmsg(
                &self.0,
                &mut [IoSliceMut::new(head.as_flattened_mut())],
                &mut rights,
                RecvFlags::CMSG_CLOEXEC,
            )
        };
        let received = retry_on_intr(&mut receive)?;
        let mut fds = Vec::new();
        for message in rights.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                fds.extend(received);
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::other("there are too few descriptors for the connections"));
        }
        (&self.0).read_exact(&mut head.as_flattened_mut()[received.bytes..])?;
        let (json, bytes) = (self.part(head[0])?, self.part(head[1])?);
        match serde_json::from_slice(&json).map_err(|_| unexpected())? {
            Message::Failed { reason } => Err(io::Error::other(reason)),
            message => Ok(Frame { message, fds, bytes }),
        }
    }

    pub(super) fn expect(&self, expected: &Message) -> io::Result<()> {
        let is_expected =
            std::mem::discriminant(&self.receive()?.message) == std::mem::discriminant(expected);
        if is_expected { Ok(()) } else { Err(unexpected()) }
    }

    /// A successor may outlive the wrapper that we killed, and must not think that we died.
    pub(super) fn call_off(&self) {
        // The buffer may be full, and we cannot wait.
        let _ = sockopt::set_socket_send_buffer_size(&self.0, PART_BYTES_MAX);
        let _ = self.0.set_nonblocking(true);
        let _ = self.say(&Message::Failed { reason: "the old process called it off".to_owned() });
    }

    /// Why the other side failed, if it said so while we were still sending. Does not wait.
    pub(super) fn last_word(&self) -> Option<io::Error> {
        self.0.set_nonblocking(true).ok()?;
        self.receive().err().filter(|error| error.kind() == io::ErrorKind::Other)
    }

    fn part(&self, length: [u8; 4]) -> io::Result<Vec<u8>> {
        let length =
            Some(u32::from_be_bytes(length) as usize).filter(|&length| length <= PART_BYTES_MAX);
        // Memory is taken as bytes come, not on the other side's word.
        let (length, mut part) = (length.ok_or_else(unexpected)?, Vec::new());
        if (&self.0).take(length as u64).read_to_end(&mut part)? < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(part)
    }
}

pub(super) fn unexpected() -> io::Error {
    io::Error::other("it does not follow hawser's hand-over")
}

/// Receives `bytes` as they are, and then as the JSON of a frame. They must fit a socket's buffer.
#[cfg(fuzzing)]
pub(crate) fn fuzz_wire(bytes: &[u8]) {
    let head = [bytes.len() as u32, 0].map(u32::to_be_bytes).concat();
    for head in [&[][..], &head] {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(&[head, bytes].concat()).unwrap();
        drop(theirs);
        let wire = Wire(ours);
        while let Ok(frame) = wire.receive() {
            serde_json::to_vec(&frame.message).unwrap();
        }
    }
}
