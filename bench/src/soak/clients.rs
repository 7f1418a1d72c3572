//! Clients that keep coming, each with a random plan that is checked at both ends.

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
/// Between one client's connections.
const REST: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Clients {
    pub(super) whole: AtomicU64,
    pub(super) cut: AtomicU64,
    /// For each client: end the open-ended transfer that is under way.
    wind_up: [AtomicBool; CLIENTS],
    stopped: AtomicBool,
    failure: Mutex<Option<anyhow::Error>>,
}

/// Ends the traffic, also on a panic.
pub(super) struct Stop<'a>(&'a Clients);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, Relaxed);
        self.0.wind_up.iter().for_each(|flag| flag.store(true, Relaxed));
    }
}

impl Clients {
    /// A quarter use the steady service. Of the rest, some transfer until told to wind up, so that
    /// faults find them in mid-stream.
    pub(super) fn start<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        steady: SocketAddr,
        shaken: SocketAddr,
        rng: &mut Rng,
    ) -> Stop<'a> {
        for (number, wind_up) in self.wind_up.iter().enumerate() {
            let (mut rng, may_be_cut) = (rng.fork(), number % 4 != 0);
            let address = if may_be_cut { shaken } else { steady };
            let plan = if number % 3 == 0 { Plan::open_ended } else { Plan::random };
            scope.spawn(move || {
                loop {
                    wind_up.store(false, Relaxed);
                    if self.stopped.load(Relaxed) {
                        return;
                    }
                    if let Err(error) = self.visit(address, plan(&mut rng), wind_up, may_be_cut) {
                        self.failure.lock().expect("no holder panics").get_or_insert(error);
                    }
                    thread::sleep(REST);
                }
            });
        }
        Stop(self)
    }

    pub(super) fn wind_up_some(&self, rng: &mut Rng) {
        self.wind_up.iter().filter(|_| rng.u8(..4) == 0).for_each(|flag| flag.store(true, Relaxed));
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        self.failure.lock().expect("no holder panics").take().map_or(Ok(()), Err)
    }

    fn visit(
        &self,
        address: SocketAddr,
        plan: Plan,
        wind_up: &AtomicBool,
        may_be_cut: bool,
    ) -> anyhow::Result<()> {
        let is_reset = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
        };
        let outcome = match Link::try_open(address) {
            Ok(link) => play(link, plan, wind_up)?,
            Err(error) if error.downcast_ref().is_some_and(is_reset) => Outcome::Cut,
            Err(error) => return Err(error),
        };
        ensure!(may_be_cut || outcome == Outcome::AsPlanned, "a connection was cut for nothing");
        if outcome == Outcome::Cut { &self.cut } else { &self.whole }.fetch_add(1, Relaxed);
        Ok(())
    }
}
