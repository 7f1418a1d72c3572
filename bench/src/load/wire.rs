//! The protocol between the generator and its backend.
//!
//! A request is a header and a payload, and has one reply. Payloads and replies are slices of one
//! pseudo-random table, so sending fills no buffer and checking is a `memcmp`. Each request starts
//! at its own offset, so bytes that were shifted or belong to another connection do not match.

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
/// The table repeats after this many bytes. It is a prime, so that the size of a lost buffer is not
/// a multiple of it, and it is small enough for the table to fit in a level 2 cache.
const PERIOD: u32 = 65_521;

static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    // This generator is written out instead of taken from a crate, because a client and a backend
    // from different builds must compute the same table.
    let mut state: u64 = 1;
    let mut period = Vec::new();
    for _ in 0..PERIOD {
        period.push((state >> 56) as u8);
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
    }
    // The extra bytes let a whole chunk start at any offset without wrapping.
    period.into_iter().cycle().take(PERIOD as usize + CHUNK_BYTES).collect()
});

/// The part of a payload or reply that is still to be sent or checked, as a range of the table.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    at: u32,
    left: u32,
}

impl Span {
    pub(super) fn is_empty(self) -> bool {
        self.left == 0
    }

    pub(super) fn len(self) -> u32 {
        self.left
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

    /// The reply differs from the payload, so that an echo of the request fails the check.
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
        let checksum = fields.into_iter().fold(1, mix);
        let first_word = (checksum << 8) | u32::from(MAGIC);
        let words = [first_word, fields[0], fields[1], fields[2]].map(u32::to_le_bytes);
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
        let header = request.header();
        self.0.push_back(Message { header, header_sent: 0, body: request.payload() });
    }

    pub(super) fn push_reply(&mut self, request: Request) {
        // A reply has no header, so the header is marked as already sent.
        let header = [0; HEADER_BYTES];
        self.0.push_back(Message { header, header_sent: HEADER_BYTES, body: request.reply() });
    }

    /// Writes until the outbox is empty, the socket is full, or one chunk of a longer message is sent.
    pub(super) fn flush(&mut self, mut socket: &TcpStream) -> io::Result<()> {
        while let Some(message) = self.0.front_mut() {
            let header = &message.header[message.header_sent..];
            let body = message.body.next_chunk();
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
