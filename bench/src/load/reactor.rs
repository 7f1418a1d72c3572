//! One epoll loop for the generator and the backend, so that they share a core without a
//! scheduler between them.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant, SystemTime};
use std::{io, panic, thread};

use anyhow::{Context, ensure};
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, Event, EventFlags};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::backend::Backend;
use super::link::{Owner, Token};
use super::wire::CHUNK_BYTES;

/// The longest that a turn waits for something to happen.
const TURN_LIMIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
const EVENTS_PER_TURN: usize = 1024;

pub(crate) struct Reactor {
    pub(crate) backend: Backend,
    pub(super) poller: OwnedFd,
    pub(super) scratch: Vec<u8>,
    /// When the last turn's events came. The wall clock, to compare with other processes' logs.
    pub(super) woke_at: SystemTime,
    /// epoll's own timeout counts in milliseconds, which is too coarse for pacing.
    alarm: OwnedFd,
    events: Vec<Event>,
    turns: usize,
}

impl Reactor {
    pub(crate) fn new() -> io::Result<Self> {
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let alarm = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let token = Token::new(Owner::Alarm, 0).into();
        epoll::add(&poller, &alarm, token, EventFlags::IN | EventFlags::ET)?;
        let (scratch, events) = (vec![0; CHUNK_BYTES], Vec::with_capacity(EVENTS_PER_TURN));
        let (backend, woke_at) = (Backend::default(), SystemTime::now());
        Ok(Self { backend, poller, scratch, woke_at, alarm, events, turns: 0 })
    }

    /// Returns the index of the backend's new port.
    pub(crate) fn listen(&mut self, address: SocketAddr) -> anyhow::Result<usize> {
        let port = self.backend.listen(&self.poller, address);
        port.with_context(|| format!("cannot listen on {address}"))
    }

    /// Runs the backend until `condition` holds.
    pub(crate) fn serve_until(
        &mut self,
        what: &str,
        limit: Duration,
        mut condition: impl FnMut(&Backend) -> bool,
    ) -> anyhow::Result<()> {
        let start = Instant::now();
        while !condition(&self.backend) {
            ensure!(start.elapsed() < limit, "gave up after {limit:?} waiting for {what}");
            self.turn(&mut Vec::new())?;
        }
        Ok(())
    }

    /// Keeps answering health checks while `work` blocks on another thread.
    pub(crate) fn serve_while<T: Send>(
        &mut self,
        work: impl FnOnce() -> T + Send,
    ) -> anyhow::Result<T> {
        thread::scope(|scope| {
            let worker = scope.spawn(work);
            self.serve_until("a thread", Duration::MAX, |_| worker.is_finished())?;
            Ok(worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
        })
    }

    pub(super) fn wake_at(&self, moment: Instant) -> io::Result<()> {
        // Zero would disarm it.
        let wait = moment.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
        let it_value = Timespec::try_from(wait).map_err(io::Error::other)?;
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &setting)?;
        Ok(())
    }

    /// Waits once, serves the backend's sockets, and lists the clients that are ready.
    ///
    /// Only one bulky socket is served per turn, so that small messages wait for the proxy and
    /// not for this thread.
    pub(super) fn turn(&mut self, clients: &mut Vec<(usize, EventFlags)>) -> anyhow::Result<()> {
        clients.clear();
        self.events.clear();
        match epoll::wait(&self.poller, spare_capacity(&mut self.events), Some(&TURN_LIMIT)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        self.woke_at = SystemTime::now();
        self.turns += 1;
        let events = self.events.iter().map(|event| (Token::from(event.data), event.flags));
        let mut bulky = events.clone().filter(|(token, _)| token.bulky);
        let chosen = match bulky.clone().count() {
            count if count > 0 && count == self.events.len() => bulky.nth(self.turns % count),
            // Small messages go first, but cannot starve the streams.
            count if count > 0 && self.turns.is_multiple_of(4) => bulky.nth(self.turns / 4 % count),
            _ => None,
        };
        for (token, flags) in events.filter(|(token, _)| !token.bulky).chain(chosen) {
            match token.owner {
                Owner::Alarm => {}
                Owner::Listener => {
                    self.backend.accept(&self.poller, token.index).context("cannot accept")?;
                }
                Owner::Backend => {
                    self.backend.serve(&self.poller, token.index, flags, &mut self.scratch);
                }
                Owner::Client => clients.push((token.index, flags)),
            }
        }
        Ok(())
    }
}
