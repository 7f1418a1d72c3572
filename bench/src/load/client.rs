//! One connection of the generator. It tracks its outstanding requests and checks their replies.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::link::{Link, Owner, Token};
use super::stats::RunStats;
use super::wire::{HEADER_BYTES, Request, Span};

/// What a connection does during a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TrafficPattern {
    /// Sends a message as soon as the last one is answered.
    PingPong,
    /// Sends messages on a schedule, answered or not.
    Paced,
    Upload,
    Download,
    /// Connects, exchanges one message, closes, and starts again.
    Churn,
    /// Sends nothing until the run ends, then exchanges one message to check that it still works.
    Idle,
    /// Asks for more than any buffer holds, and reads it only when the run ends.
    Stalled,
    /// Asks for more than any buffer holds, and never reads it.
    Abandoned,
    /// Downloads a few megabytes at a time. Its latency is the longest wait for bytes near the end
    /// of each, which shows how long a proxy holds back a tail.
    Transfer,
}

/// The last part of a transfer, in which waits are timed.
const TAIL_BYTES: u32 = 1 << 20;

struct PendingReply {
    reply: Span,
    /// The size of the request and the reply together.
    bytes: u64,
    /// When its latency is measured from, or `None` if it is not timed.
    timed_from: Option<Instant>,
    /// When bytes of a transfer last arrived, once only its tail is outstanding.
    tail_read_at: Option<Instant>,
    longest_tail_wait: Option<Duration>,
}

impl PendingReply {
    fn time_tail(&mut self, now: Instant) {
        let wait = self.tail_read_at.map(|read_at| now - read_at);
        self.longest_tail_wait = self.longest_tail_wait.max(wait);
        if self.reply.len() <= TAIL_BYTES {
            self.tail_read_at = Some(now);
        }
    }

    fn latency(&self) -> Option<Duration> {
        self.timed_from.map(|start| start.elapsed()).or(self.longest_tail_wait)
    }
}

pub(super) struct Client {
    pub(super) link: Link,
    pub(super) pattern: TrafficPattern,
    pub(super) reading: bool,
    awaited: VecDeque<PendingReply>,
}

impl Client {
    pub(super) fn connect(
        target: SocketAddr,
        pattern: TrafficPattern,
        index: usize,
    ) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(target), Type::STREAM.nonblocking(), None)?;
        // Nagle's algorithm never delays a connection's first write, so churn can save this call.
        if pattern != TrafficPattern::Churn {
            socket.set_tcp_nodelay(true)?;
        }
        if let Err(error) = socket.connect(&target.into())
            && Errno::from_io_error(&error) != Some(Errno::INPROGRESS)
        {
            return Err(error);
        }
        let mut token = Token::new(Owner::Client, index);
        token.bulky = matches!(
            pattern,
            TrafficPattern::Upload
                | TrafficPattern::Download
                | TrafficPattern::Stalled
                | TrafficPattern::Abandoned
        );
        let link = Link::new(socket.into(), token);
        Ok(Self { link, pattern, reading: true, awaited: VecDeque::new() })
    }

    pub(super) fn queue_request(&mut self, request: Request, timed_from: Option<Instant>) {
        let bytes =
            HEADER_BYTES as u64 + u64::from(request.payload_bytes) + u64::from(request.reply_bytes);
        self.awaited.push_back(PendingReply {
            reply: request.reply(),
            bytes,
            timed_from,
            tail_read_at: None,
            longest_tail_wait: None,
        });
        self.link.outbox.push_request(request);
    }

    pub(super) fn flush(&mut self, poller: &OwnedFd) -> io::Result<()> {
        self.link.flush(poller, if self.reading { EventFlags::IN } else { EventFlags::empty() })
    }

    /// Reads once, and returns how many replies that completed.
    pub(super) fn receive(
        &mut self,
        scratch: &mut [u8],
        stats: &mut RunStats,
    ) -> anyhow::Result<usize> {
        let mut received = self.link.read(scratch)?.context("closed by the other end")?;
        let before = self.awaited.len();
        while !received.is_empty() {
            let Some(awaited) = self.awaited.front_mut() else {
                bail!("wrong bytes: more than were asked for");
            };
            awaited.reply.check(&mut received)?;
            if self.pattern == TrafficPattern::Transfer {
                awaited.time_tail(Instant::now());
            }
            if awaited.reply.is_empty() {
                stats.record(awaited.bytes, awaited.latency());
                self.awaited.pop_front();
            }
        }
        Ok(before - self.awaited.len())
    }
}
