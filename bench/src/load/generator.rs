//! Drives a set of connections to one address. Any wrong or missing byte is an error.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, ensure};
use rustix::event::epoll::EventFlags;

use super::client::{Client, TrafficPattern};
use super::reactor::Reactor;
use super::stats::RunStats;
use super::wire::{HEADER_BYTES, Request};

/// Each bulk stream keeps two blocks in flight, so that it never waits for an answer.
const BLOCK_BYTES: u32 = 4 << 20;
/// The sizes vary, so that a transfer seldom ends where a buffer does. They are long enough for
/// hawser to set its low-water mark, which is what holds a tail back.
const TRANSFER_BYTES: RangeInclusive<u32> = 6 << 20..=7 << 20;
const STALLED_BYTES: u32 = 64 << 20;
/// At most this many connections are being opened at once. More could overflow a listener's backlog.
const OPENING_MAX: usize = 32;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// The range of sizes of a message, in bytes. Its reply has the same size.
    pub(crate) sizes: RangeInclusive<u32>,
    /// Messages per second, over all paced connections.
    pub(crate) rate: u32,
    /// How long to wait for an outstanding byte before calling it lost.
    pub(crate) timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { sizes: 128..=1024, rate: 1000, timeout: Duration::from_secs(10) }
    }
}

struct ExchangeSize {
    payload_bytes: u32,
    reply_bytes: u32,
}

/// When and how the other end closed a connection.
pub(crate) struct Disconnect {
    pub(crate) at: SystemTime,
    pub(crate) was_reset: bool,
}

pub(crate) struct Generator {
    target: SocketAddr,
    settings: Settings,
    clients: Vec<Client>,
    ready: Vec<(usize, EventFlags)>,
    random: fastrand::Rng,
    serial: u32,
    unanswered: usize,
    /// While this is set, each reply causes the client's next request.
    running: bool,
    stats: RunStats,
}

impl Generator {
    pub(crate) fn new(target: SocketAddr, settings: Settings) -> Self {
        Self {
            target,
            settings,
            clients: Vec::new(),
            ready: Vec::new(),
            random: fastrand::Rng::with_seed(1),
            serial: fastrand::u32(..),
            unanswered: 0,
            running: false,
            stats: RunStats::default(),
        }
    }

    /// Adds connections, and exchanges one message on each.
    pub(crate) fn open(
        &mut self,
        reactor: &mut Reactor,
        pattern: TrafficPattern,
        count: usize,
    ) -> anyhow::Result<()> {
        for _ in 0..count {
            let index = self.clients.len();
            let client = Client::connect(self.target, pattern, index);
            self.clients.push(client.with_context(|| self.name(index))?);
            self.send_message(reactor, index, None)?;
            self.await_answers(reactor, OPENING_MAX - 1)?;
        }
        self.await_answers(reactor, 0)
    }

    /// Sends for `duration`, then waits for every answer. Calls `progress` once a second.
    pub(crate) fn run(
        &mut self,
        reactor: &mut Reactor,
        duration: Duration,
        mut progress: impl FnMut(&RunStats),
    ) -> anyhow::Result<RunStats> {
        let indices = 0..self.clients.len();
        let paced: Vec<usize> = indices
            .clone()
            .filter(|&index| self.clients[index].pattern == TrafficPattern::Paced)
            .collect();
        self.stats = RunStats::default();
        self.running = true;
        let start = Instant::now();
        for index in indices.clone() {
            self.begin(reactor, index)?;
        }

        let rate = f64::from(self.settings.rate);
        let due = |message: usize| Duration::from_secs_f64(message as f64 / rate);
        let mut sent = 0;
        let mut next_progress = PROGRESS_INTERVAL;
        loop {
            self.stats.elapsed = start.elapsed();
            let sent_before = sent;
            // A message that leaves late is still sent, and timed from when it was due.
            while !paced.is_empty() && due(sent) <= self.stats.elapsed && due(sent) < duration {
                self.send_message(reactor, paced[sent % paced.len()], Some(start + due(sent)))?;
                sent += 1;
            }
            if self.stats.elapsed >= duration {
                break;
            }
            if sent > sent_before {
                reactor.wake_at(start + due(sent))?;
            }
            if self.stats.elapsed >= next_progress {
                next_progress += PROGRESS_INTERVAL;
                progress(&self.stats);
            }
            self.turn(reactor)?;
        }

        self.running = false;
        self.await_answers(reactor, 0)?;
        self.stats.elapsed = start.elapsed();
        for index in indices {
            self.conclude(reactor, index)?;
        }
        self.await_answers(reactor, 0)?;
        Ok(std::mem::take(&mut self.stats))
    }

    /// Runs `cause`, then waits until the other end has closed `count` connections.
    pub(crate) fn await_disconnects(
        &mut self,
        reactor: &mut Reactor,
        count: usize,
        cause: impl FnOnce(&mut Reactor) -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<Disconnect>> {
        // With one-shot events, a closed connection needs no system call of its own, so this thread
        // keeps up with the proxy.
        for client in &mut self.clients {
            client.link.flush(&reactor.poller, EventFlags::RDHUP | EventFlags::ONESHOT)?;
        }
        let mut disconnects = Vec::with_capacity(count);
        let start = Instant::now();
        cause(reactor)?;
        while disconnects.len() < count {
            let seen = disconnects.len();
            ensure!(start.elapsed() < self.settings.timeout, "{seen} of {count} clients were cut");
            reactor.turn(&mut self.ready)?;
            for (_, flags) in &self.ready {
                let was_reset = flags.contains(EventFlags::ERR);
                disconnects.push(Disconnect { at: reactor.woke_at, was_reset });
            }
        }
        Ok(disconnects)
    }

    /// Sends a client's first requests of a run.
    fn begin(&mut self, reactor: &Reactor, index: usize) -> anyhow::Result<()> {
        match self.clients[index].pattern {
            TrafficPattern::Upload | TrafficPattern::Download => {
                self.send_next(reactor, index)?;
                self.send_next(reactor, index)
            }
            TrafficPattern::Abandoned if !self.clients[index].reading => Ok(()),
            TrafficPattern::Stalled | TrafficPattern::Abandoned => {
                self.clients[index].reading = false;
                let size = ExchangeSize { payload_bytes: 0, reply_bytes: STALLED_BYTES };
                self.send(reactor, index, size, None)?;
                // Nothing must wait for this reply until `conclude` starts to read it.
                self.unanswered -= 1;
                Ok(())
            }
            _ => self.send_next(reactor, index),
        }
    }

    /// Sends a client's next request, if its traffic pattern has one.
    fn send_next(&mut self, reactor: &Reactor, index: usize) -> anyhow::Result<()> {
        match self.clients[index].pattern {
            TrafficPattern::PingPong => self.send_message(reactor, index, Some(Instant::now())),
            TrafficPattern::Upload => {
                let size =
                    ExchangeSize { payload_bytes: BLOCK_BYTES, reply_bytes: HEADER_BYTES as u32 };
                self.send(reactor, index, size, None)
            }
            TrafficPattern::Download => {
                let size = ExchangeSize { payload_bytes: 0, reply_bytes: BLOCK_BYTES };
                self.send(reactor, index, size, None)
            }
            TrafficPattern::Transfer => {
                let reply_bytes = self.random.u32(TRANSFER_BYTES);
                self.send(reactor, index, ExchangeSize { payload_bytes: 0, reply_bytes }, None)
            }
            TrafficPattern::Churn => {
                let start = Instant::now();
                let client = Client::connect(self.target, TrafficPattern::Churn, index);
                self.clients[index] = client.with_context(|| self.name(index))?;
                self.send_message(reactor, index, Some(start))
            }
            TrafficPattern::Paced
            | TrafficPattern::Idle
            | TrafficPattern::Stalled
            | TrafficPattern::Abandoned => Ok(()),
        }
    }

    /// At the end of a run, checks that an idle or stalled connection still works.
    fn conclude(&mut self, reactor: &mut Reactor, index: usize) -> anyhow::Result<()> {
        match self.clients[index].pattern {
            TrafficPattern::Idle => self.send_message(reactor, index, None)?,
            TrafficPattern::Stalled => {
                self.unanswered += 1;
                self.clients[index].reading = true;
                self.clients[index].flush(&reactor.poller)?;
            }
            _ => {}
        }
        self.await_answers(reactor, OPENING_MAX - 1)
    }

    fn send_message(
        &mut self,
        reactor: &Reactor,
        index: usize,
        timed_from: Option<Instant>,
    ) -> anyhow::Result<()> {
        let bytes = self.random.u32(self.settings.sizes.clone());
        let size = ExchangeSize { payload_bytes: bytes - HEADER_BYTES as u32, reply_bytes: bytes };
        self.send(reactor, index, size, timed_from)
    }

    fn send(
        &mut self,
        reactor: &Reactor,
        index: usize,
        ExchangeSize { payload_bytes, reply_bytes }: ExchangeSize,
        timed_from: Option<Instant>,
    ) -> anyhow::Result<()> {
        self.serial = self.serial.wrapping_add(1);
        self.unanswered += 1;
        let client = &mut self.clients[index];
        client
            .queue_request(Request { serial: self.serial, payload_bytes, reply_bytes }, timed_from);
        client.flush(&reactor.poller).with_context(|| self.name(index))
    }

    /// Waits until at most `allowed` requests are unanswered.
    fn await_answers(&mut self, reactor: &mut Reactor, allowed: usize) -> anyhow::Result<()> {
        let mut active_at = Instant::now();
        while self.unanswered > allowed {
            self.turn(reactor)?;
            if !self.ready.is_empty() {
                active_at = Instant::now();
            }
            let timeout = self.settings.timeout;
            let unanswered = self.unanswered;
            ensure!(
                active_at.elapsed() < timeout,
                "lost bytes: {unanswered} requests unanswered, and nothing came for {timeout:?}"
            );
        }
        Ok(())
    }

    fn turn(&mut self, reactor: &mut Reactor) -> anyhow::Result<()> {
        reactor.turn(&mut self.ready)?;
        if let Some(error) = reactor.backend.last_error.take() {
            return Err(error.context("at the backend"));
        }
        for position in 0..self.ready.len() {
            let (index, flags) = self.ready[position];
            let answers = self.serve(reactor, index, flags).with_context(|| self.name(index))?;
            self.unanswered -= answers;
            if self.running {
                for _ in 0..answers {
                    self.send_next(reactor, index)?;
                }
            }
        }
        Ok(())
    }

    /// Handles a client's epoll event, and returns how many replies that completed.
    fn serve(
        &mut self,
        reactor: &mut Reactor,
        index: usize,
        flags: EventFlags,
    ) -> anyhow::Result<usize> {
        let client = &mut self.clients[index];
        if flags.contains(EventFlags::OUT) {
            client.flush(&reactor.poller)?;
        }
        if flags == EventFlags::OUT {
            return Ok(0);
        }
        ensure!(client.reading, "cut off while it was not reading");
        client.receive(&mut reactor.scratch, &mut self.stats)
    }

    fn name(&self, index: usize) -> String {
        format!("connection {index} to {}", self.target)
    }
}
