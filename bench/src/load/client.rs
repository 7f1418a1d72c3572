//! One connection of the generator: what it has asked, and whether the answers are right.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Instant;

use anyhow::{Context, bail};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::link::{Link, Owner, Token};
use super::tally::Tally;
use super::wire::{HEADER_BYTES, Request, Span};

/// What a connection does during a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Habit {
    /// Sends a message as soon as the last one is answered.
    PingPong,
    /// Sends messages on a schedule, answered or not.
    Paced,
    Upload,
    Download,
    /// Connects, exchanges one message, closes, and starts again.
    Churn,
    /// Says nothing until the run ends, then shows that it still works.
    Idle,
    /// Asks for more than any buffer holds, and reads it only when the run ends.
    Stalled,
}

struct Awaited {
    reply: Span,
    /// Payload and reply together.
    bytes: u64,
    /// Where its latency counts from, if it counts.
    timed_from: Option<Instant>,
}

pub(super) struct Client {
    pub(super) link: Link,
    pub(super) habit: Habit,
    pub(super) reading: bool,
    awaited: VecDeque<Awaited>,
}

impl Client {
    pub(super) fn connect(target: SocketAddr, habit: Habit, index: usize) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(target), Type::STREAM.nonblocking(), None)?;
        // A connection's first write is never delayed.
        if habit != Habit::Churn {
            socket.set_tcp_nodelay(true)?;
        }
        match socket.connect(&target.into()) {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => {
                return Err(error);
            }
            _ => {}
        }
        let mut token = Token::new(Owner::Client, index);
        token.bulky = matches!(habit, Habit::Upload | Habit::Download | Habit::Stalled);
        let link = Link::new(socket.into(), token);
        Ok(Self { link, habit, reading: true, awaited: VecDeque::new() })
    }

    pub(super) fn ask(&mut self, request: Request, timed_from: Option<Instant>) {
        let bytes =
            HEADER_BYTES as u64 + u64::from(request.payload_bytes) + u64::from(request.reply_bytes);
        self.awaited.push_back(Awaited { reply: request.reply(), bytes, timed_from });
        self.link.outbox.push_request(request);
    }

    pub(super) fn flush(&mut self, poller: &OwnedFd) -> io::Result<()> {
        self.link.flush(poller, if self.reading { EventFlags::IN } else { EventFlags::empty() })
    }

    /// Reads once, and returns how many replies that completed.
    pub(super) fn receive(
        &mut self,
        scratch: &mut [u8],
        tally: &mut Tally,
    ) -> anyhow::Result<usize> {
        let mut received = self.link.read(scratch)?.context("closed by the other end")?;
        let before = self.awaited.len();
        while !received.is_empty() {
            let Some(awaited) = self.awaited.front_mut() else {
                bail!("wrong bytes: more than were asked for");
            };
            awaited.reply.check(&mut received)?;
            if awaited.reply.is_empty() {
                tally.record(awaited.bytes, awaited.timed_from.map(|start| start.elapsed()));
                self.awaited.pop_front();
            }
        }
        Ok(before - self.awaited.len())
    }
}
