//! Drives a set of connections to one address. Any wrong or missing byte is an error.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, ensure};
use rustix::event::epoll::EventFlags;

use super::client::{Client, Habit};
use super::reactor::Reactor;
use super::tally::Tally;
use super::wire::{HEADER_BYTES, Request};

/// Each bulk stream keeps two blocks under way, so that it never waits for an answer.
const BLOCK_BYTES: u32 = 4 << 20;
const STALLED_BYTES: u32 = 64 << 20;
/// Connections that are opened at once. More could overflow a listener's backlog.
const OPENING_MAX: usize = 32;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// Of a message and of its reply.
    pub(crate) sizes: RangeInclusive<u32>,
    /// Messages per second, over all paced connections.
    pub(crate) rate: u32,
    /// How long to wait for an outstanding byte before calling it lost.
    pub(crate) patience: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { sizes: 128..=1024, rate: 1000, patience: Duration::from_secs(10) }
    }
}

/// How the other end closed a connection.
pub(crate) struct Ending {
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
    /// Whether an answer leads to another request.
    running: bool,
    tally: Tally,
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
            tally: Tally::default(),
        }
    }

    /// Adds connections, and exchanges one message on each.
    pub(crate) fn open(
        &mut self,
        reactor: &mut Reactor,
        habit: Habit,
        count: usize,
    ) -> anyhow::Result<()> {
        for _ in 0..count {
            let index = self.clients.len();
            let client = Client::connect(self.target, habit, index);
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
        mut progress: impl FnMut(&Tally),
    ) -> anyhow::Result<Tally> {
        let indices = 0..self.clients.len();
        let paced: Vec<usize> =
            indices.clone().filter(|&index| self.clients[index].habit == Habit::Paced).collect();
        (self.tally, self.running) = (Tally::default(), true);
        let start = Instant::now();
        indices.clone().try_for_each(|index| self.begin(reactor, index))?;

        let rate = f64::from(self.settings.rate);
        let due = |message: usize| Duration::from_secs_f64(message as f64 / rate);
        let (mut sent, mut next_progress) = (0, PROGRESS_INTERVAL);
        loop {
            self.tally.elapsed = start.elapsed();
            let sent_before = sent;
            // A message that leaves late is still sent, and timed from when it was due.
            while !paced.is_empty() && due(sent) <= self.tally.elapsed && due(sent) < duration {
                self.send_message(reactor, paced[sent % paced.len()], Some(start + due(sent)))?;
                sent += 1;
            }
            if self.tally.elapsed >= duration {
                break;
            }
            if sent > sent_before {
                reactor.wake_at(start + due(sent))?;
            }
            if self.tally.elapsed >= next_progress {
                next_progress += PROGRESS_INTERVAL;
                progress(&self.tally);
            }
            self.turn(reactor)?;
        }

        self.running = false;
        self.await_answers(reactor, 0)?;
        self.tally.elapsed = start.elapsed();
        indices.into_iter().try_for_each(|index| self.conclude(reactor, index))?;
        self.await_answers(reactor, 0)?;
        Ok(std::mem::take(&mut self.tally))
    }

    /// Runs `cause`, then waits until the other end has closed `count` connections.
    pub(crate) fn await_endings(
        &mut self,
        reactor: &mut Reactor,
        count: usize,
        cause: impl FnOnce(&mut Reactor) -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<Ending>> {
        // Each ending then costs no system call, and this thread keeps up with the proxy.
        for client in &mut self.clients {
            client.link.flush(&reactor.poller, EventFlags::RDHUP | EventFlags::ONESHOT)?;
        }
        let (mut endings, start) = (Vec::with_capacity(count), Instant::now());
        cause(reactor)?;
        while endings.len() < count {
            let seen = endings.len();
            ensure!(start.elapsed() < self.settings.patience, "{seen} of {count} clients were cut");
            reactor.turn(&mut self.ready)?;
            let at = reactor.woke_at;
            let ending =
                |flags: EventFlags| Ending { at, was_reset: flags.contains(EventFlags::ERR) };
            endings.extend(self.ready.iter().map(|&(_, flags)| ending(flags)));
        }
        Ok(endings)
    }

    fn begin(&mut self, reactor: &Reactor, index: usize) -> anyhow::Result<()> {
        match self.clients[index].habit {
            Habit::Upload | Habit::Download => {
                self.follow_up(reactor, index)?;
                self.follow_up(reactor, index)
            }
            Habit::Stalled => {
                self.clients[index].reading = false;
                self.send(reactor, index, [0, STALLED_BYTES], None)?;
                // Not before `conclude`.
                self.unanswered -= 1;
                Ok(())
            }
            _ => self.follow_up(reactor, index),
        }
    }

    fn follow_up(&mut self, reactor: &Reactor, index: usize) -> anyhow::Result<()> {
        match self.clients[index].habit {
            Habit::PingPong => self.send_message(reactor, index, Some(Instant::now())),
            Habit::Upload => self.send(reactor, index, [BLOCK_BYTES, HEADER_BYTES as u32], None),
            Habit::Download => self.send(reactor, index, [0, BLOCK_BYTES], None),
            Habit::Churn => {
                let start = Instant::now();
                let client = Client::connect(self.target, Habit::Churn, index);
                self.clients[index] = client.with_context(|| self.name(index))?;
                self.send_message(reactor, index, Some(start))
            }
            Habit::Paced | Habit::Idle | Habit::Stalled => Ok(()),
        }
    }

    fn conclude(&mut self, reactor: &mut Reactor, index: usize) -> anyhow::Result<()> {
        match self.clients[index].habit {
            Habit::Idle => self.send_message(reactor, index, None)?,
            Habit::Stalled => {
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
        let size = self.random.u32(self.settings.sizes.clone());
        self.send(reactor, index, [size - HEADER_BYTES as u32, size], timed_from)
    }

    fn send(
        &mut self,
        reactor: &Reactor,
        index: usize,
        [payload_bytes, reply_bytes]: [u32; 2],
        timed_from: Option<Instant>,
    ) -> anyhow::Result<()> {
        self.serial = self.serial.wrapping_add(1);
        self.unanswered += 1;
        let client = &mut self.clients[index];
        client.ask(Request { serial: self.serial, payload_bytes, reply_bytes }, timed_from);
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
            let (patience, unanswered) = (self.settings.patience, self.unanswered);
            ensure!(
                active_at.elapsed() < patience,
                "lost bytes: {unanswered} requests unanswered, and nothing came for {patience:?}"
            );
        }
        Ok(())
    }

    fn turn(&mut self, reactor: &mut Reactor) -> anyhow::Result<()> {
        reactor.turn(&mut self.ready)?;
        if let Some(complaint) = reactor.backend.complaint.take() {
            return Err(complaint.context("at the backend"));
        }
        for position in 0..self.ready.len() {
            let (index, flags) = self.ready[position];
            let answers = self.serve(reactor, index, flags).with_context(|| self.name(index))?;
            self.unanswered -= answers;
            if self.running {
                (0..answers).try_for_each(|_| self.follow_up(reactor, index))?;
            }
        }
        Ok(())
    }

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
        client.receive(&mut reactor.scratch, &mut self.tally)
    }

    fn name(&self, index: usize) -> String {
        format!("connection {index} to {}", self.target)
    }
}
