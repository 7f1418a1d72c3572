//! What the generator and its backend say to each other.
//!
//! A request is a header and a payload, and has one reply. Payloads and replies are stretches of
//! one random table, so sending needs no filling and checking is a `memcmp`. Each request starts
//! at a place of its own, so bytes that were shifted or belong to another connection do not match.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::net::TcpStream;
use std::sync::LazyLock;

use anyhow::ensure;

/// The most that is read or written at once.
pub(super) const CHUNK_BYTES: usize = 256 << 10;
pub(super) const HEADER_BYTES: usize = 16;
/// The first byte of a request. No HTTP method starts with it.
pub(super) const MAGIC: u8 = 0xb7;
/// A prime, so that no lost buffer is a whole number of periods. The table fits a level 2 cache.
const PERIOD: u32 = 65_521;

static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    // Written out, because a generator and a backend from different builds must agree.
    let next = |x: &u64| Some(x.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let period = std::iter::successors(Some(1), next).map(|x| (x >> 56) as u8);
    period.take(PERIOD as usize).cycle().take(PERIOD as usize + CHUNK_BYTES).collect()
});

/// What remains of a stretch of the table, which repeats for ever.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    at: u32,
    left: u32,
}

impl Span {
    pub(super) fn is_empty(self) -> bool {
        self.left == 0
    }

    /// Checks and consumes as much of `received` as belongs to this span.
    pub(super) fn check(&mut self, received: &mut &[u8]) -> anyhow::Result<()> {
        let expected = self.next_chunk();
        let (ours, rest) = received.split_at(expected.len().min(received.len()));
        ensure!(ours == &expected[..ours.len()], "wrong bytes: corrupt, lost or crossed");
        self.advance(ours.len());
        *received = rest;
        Ok(())
    }

    fn next_chunk(self) -> &'static [u8] {
        &TABLE[self.at as usize..][..CHUNK_BYTES.min(self.left as usize)]
    }

    fn advance(&mut self, count: usize) {
        self.at = (self.at + count as u32) % PERIOD;
        self.left -= count as u32;
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub(super) serial: u32,
    pub(super) payload_bytes: u32,
    pub(super) reply_bytes: u32,
}

impl Request {
    pub(super) fn payload(self) -> Span {
        let at = u64::from(self.serial) * 40_499 % u64::from(PERIOD);
        Span { at: at as u32, left: self.payload_bytes }
    }

    /// Differs from the payload, so that a mirror does not pass for a backend.
    pub(super) fn reply(self) -> Span {
        Span { at: (self.payload().at + PERIOD / 3) % PERIOD, left: self.reply_bytes }
    }

    pub(super) fn from_header(header: &[u8; HEADER_BYTES]) -> anyhow::Result<Self> {
        let word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
        let request = Self { serial: word(1), payload_bytes: word(2), reply_bytes: word(3) };
        ensure!(request.header() == *header, "wrong bytes in a request's header");
        Ok(request)
    }

    fn header(self) -> [u8; HEADER_BYTES] {
        let fields = [self.serial, self.payload_bytes, self.reply_bytes];
        let mix = |sum: u32, field: u32| (sum ^ field).wrapping_mul(0x9e37_79b1).rotate_left(15);
        let seal = fields.into_iter().fold(1, mix) << 8 | u32::from(MAGIC);
        let words = [seal, fields[0], fields[1], fields[2]].map(u32::to_le_bytes);
        words.as_flattened().try_into().expect("four words")
    }
}

struct Message {
    header: [u8; HEADER_BYTES],
    header_sent: usize,
    body: Span,
}

/// Messages that wait for room in a socket.
#[derive(Default)]
pub(super) struct Outbox(VecDeque<Message>);

impl Outbox {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn push_request(&mut self, request: Request) {
        let (header, body) = (request.header(), request.payload());
        self.0.push_back(Message { header, header_sent: 0, body });
    }

    pub(super) fn push_reply(&mut self, request: Request) {
        let (header, body) = ([0; HEADER_BYTES], request.reply());
        self.0.push_back(Message { header, header_sent: HEADER_BYTES, body });
    }

    /// Writes until it is empty, the socket is full, or a chunk of a longer message has gone.
    pub(super) fn flush(&mut self, mut socket: &TcpStream) -> io::Result<()> {
        while let Some(message) = self.0.front_mut() {
            let (header, body) =
                (&message.header[message.header_sent..], message.body.next_chunk());
            let written = match header {
                [] => socket.write(body),
                _ => socket.write_vectored(&[IoSlice::new(header), IoSlice::new(body)]),
            };
            let written = match written {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                other => other?,
            };
            let of_header = written.min(header.len());
            message.header_sent += of_header;
            message.body.advance(written - of_header);
            if message.header_sent < HEADER_BYTES || !message.body.is_empty() {
                break;
            }
            self.0.pop_front();
        }
        Ok(())
    }
}
