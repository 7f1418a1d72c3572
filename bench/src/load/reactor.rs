//! One epoll loop for the generator and the backend, so that they share a core without context
//! switches.

use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant, SystemTime};
use std::{io, panic, thread};

use anyhow::{Context, ensure};
use rustix::event::epoll::{self, EventFlags};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::backend::Backend;
use super::link::{Owner, Token};
use super::wire::CHUNK_BYTES;

/// The longest that a turn waits for something to happen.
const POLL_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
const EVENTS_PER_TURN: usize = 1024;
/// Small messages have priority, but one turn in this many also serves a bulk stream, so that the
/// streams are not starved.
const BULK_TURN_INTERVAL: usize = 4;

pub(crate) struct Reactor {
    pub(crate) backend: Backend,
    pub(super) poller: OwnedFd,
    pub(super) scratch: Vec<u8>,
    /// When the last turn's events arrived. It uses the wall clock, so that it can be compared with
    /// timestamps in other processes' logs.
    pub(super) woke_at: SystemTime,
    /// epoll's own timeout counts in milliseconds, which is too coarse for pacing.
    timer: OwnedFd,
    turns: usize,
}

impl Reactor {
    pub(crate) fn new() -> io::Result<Self> {
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let token = Token::new(Owner::Timer, 0).into();
        epoll::add(&poller, &timer, token, EventFlags::IN | EventFlags::ET)?;
        Ok(Self {
            backend: Backend::default(),
            poller,
            scratch: vec![0; CHUNK_BYTES],
            woke_at: SystemTime::now(),
            timer,
            turns: 0,
        })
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
        timeout: Duration,
        mut condition: impl FnMut(&Backend) -> bool,
    ) -> anyhow::Result<()> {
        let start = Instant::now();
        while !condition(&self.backend) {
            ensure!(start.elapsed() < timeout, "gave up after {timeout:?} waiting for {what}");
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
        // A value of zero would disarm the timer.
        let wait = moment.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
        let it_value = Timespec::try_from(wait).map_err(io::Error::other)?;
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting)?;
        Ok(())
    }

    /// Waits once, serves the backend's sockets, and lists the clients that are ready.
    ///
    /// Only one bulky socket is served per turn, so that the latency of small messages measures the
    /// proxy and not this thread.
    pub(super) fn turn(&mut self, clients: &mut Vec<(usize, EventFlags)>) -> anyhow::Result<()> {
        clients.clear();
        let mut space = [MaybeUninit::uninit(); EVENTS_PER_TURN];
        let ready = match epoll::wait(&self.poller, &mut space, Some(&POLL_TIMEOUT)) {
            Ok((ready, _)) => ready,
            Err(Errno::INTR) => return Ok(()),
            Err(errno) => return Err(errno.into()),
        };
        self.woke_at = SystemTime::now();
        self.turns += 1;
        let events = ready.iter().map(|event| (Token::from(event.data), event.flags));
        let mut bulky = events.clone().filter(|(token, _)| token.bulky);
        let bulky_count = bulky.clone().count();
        let chosen = if bulky_count == 0 {
            None
        } else if bulky_count == ready.len() {
            bulky.nth(self.turns % bulky_count)
        } else if self.turns.is_multiple_of(BULK_TURN_INTERVAL) {
            bulky.nth(self.turns / BULK_TURN_INTERVAL % bulky_count)
        } else {
            None
        };
        for (token, flags) in events.filter(|(token, _)| !token.bulky).chain(chosen) {
            match token.owner {
                Owner::Timer => {}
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
