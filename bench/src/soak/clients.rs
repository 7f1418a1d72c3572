//! Clients that keep opening connections. Each connection follows a random plan, and both ends
//! check its bytes.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, Scope};
use std::time::Duration;

use anyhow::ensure;
use fastrand::Rng;
use hawser_e2e::Link;
use hawser_e2e::traffic::{Outcome, Plan, play};

const CLIENTS: usize = 16;
/// Each client waits this long between its connections.
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Clients {
    /// The number of connections that ended as planned.
    pub(super) completed: AtomicU64,
    /// The number of connections that a fault reset.
    pub(super) cut: AtomicU64,
    /// Setting a client's flag ends its current open-ended transfer.
    finish_transfer: [AtomicBool; CLIENTS],
    stopped: AtomicBool,
    failure: Mutex<Option<anyhow::Error>>,
}

/// Stops the clients when it is dropped, so that they also stop on a panic.
pub(super) struct StopGuard<'a>(&'a Clients);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, Relaxed);
        for flag in &self.0.finish_transfer {
            flag.store(true, Relaxed);
        }
    }
}

/// Where a client connects, and what it may expect there.
#[derive(Clone, Copy)]
struct Destination {
    address: SocketAddr,
    may_be_cut: bool,
}

impl Clients {
    /// A quarter of the clients use the healthy service, and the rest the faulty one. Every third
    /// client transfers until it is told to finish, so that faults happen in the middle of streams.
    pub(super) fn start<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        healthy: SocketAddr,
        faulty: SocketAddr,
        rng: &mut Rng,
    ) -> StopGuard<'a> {
        for (number, finish_transfer) in self.finish_transfer.iter().enumerate() {
            let mut rng = rng.fork();
            let destination = if number % 4 == 0 {
                Destination { address: healthy, may_be_cut: false }
            } else {
                Destination { address: faulty, may_be_cut: true }
            };
            let plan = if number % 3 == 0 { Plan::open_ended } else { Plan::random };
            scope.spawn(move || {
                loop {
                    finish_transfer.store(false, Relaxed);
                    if self.stopped.load(Relaxed) {
                        return;
                    }
                    if let Err(error) =
                        self.run_connection(destination, plan(&mut rng), finish_transfer)
                    {
                        self.failure.lock().expect("no holder panics").get_or_insert(error);
                    }
                    thread::sleep(PAUSE);
                }
            });
        }
        StopGuard(self)
    }

    /// Ends each open-ended transfer with a probability of one in four.
    pub(super) fn finish_some_transfers(&self, rng: &mut Rng) {
        for flag in &self.finish_transfer {
            if rng.u8(..4) == 0 {
                flag.store(true, Relaxed);
            }
        }
    }

    /// Returns the first error that a client has met since the last call.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        match self.failure.lock().expect("no holder panics").take() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    fn run_connection(
        &self,
        Destination { address, may_be_cut }: Destination,
        plan: Plan,
        finish_transfer: &AtomicBool,
    ) -> anyhow::Result<()> {
        let is_reset = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
        };
        let outcome = match Link::try_open(address) {
            Ok(link) => play(link, plan, finish_transfer)?,
            Err(error) if error.downcast_ref().is_some_and(is_reset) => Outcome::Cut,
            Err(error) => return Err(error),
        };
        ensure!(may_be_cut || outcome == Outcome::AsPlanned, "a connection was cut for nothing");
        let counter = if outcome == Outcome::Cut { &self.cut } else { &self.completed };
        counter.fetch_add(1, Relaxed);
        Ok(())
    }
}
