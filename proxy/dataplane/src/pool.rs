//! Starts the workers on the best driver that works, and is the rest of the program's handle on
//! them.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use arc_swap::{ArcSwap, ArcSwapOption};
use crossbeam_utils::CachePadded;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::WorkerSizes;
use super::counters::Counters;
use super::driver::{Driver, Epoll, Uring};
use super::mailbox::Mailbox;
use super::plan::{MigratedConnection, Mode, Plan, Report};
use super::worker::{Leaks, Worker};

/// What a worker says to the canary, in place of relaying it.
pub const CANARY_GREETING: &[u8; 6] = b"hawser";
const HANDOFFS_MAX: usize = 256;
const REPORTS_MAX: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DriverChoice {
    /// io_uring where it works, otherwise epoll
    #[default]
    Auto,
    /// io_uring, or fail
    Uring,
    /// epoll, with no io_uring call
    Epoll,
}

#[derive(Clone, Copy, Debug)]
pub struct PoolSettings {
    pub workers: usize,
    /// Pin each worker to a core of its own, if there is exactly one for each.
    pub pin: bool,
    pub driver: DriverChoice,
    pub max_connections: u32,
    /// How many sockets a worker may have dialling beyond one for each client.
    pub extra_dials: usize,
    pub sizes: WorkerSizes,
}

/// All that the threads share. Nothing here is written for a message, except by its only writer.
pub(super) struct Shared {
    pub(super) settings: PoolSettings,
    pub(super) plan: ArcSwap<Plan>,
    /// A client from this address is our own check that connections reach us.
    pub(super) canary: ArcSwapOption<SocketAddr>,
    pub(super) desks: Box<[Desk]>,
    pub(super) reports: Mailbox<Report>,
    /// One delivery from each worker when it pauses.
    pub(super) given_up: Mailbox<Vec<MigratedConnection>>,
}

/// The part of a worker that others can reach.
pub(super) struct Desk {
    pub(super) clients: Mailbox<Mail>,
    /// Its connections, including those still in its mailbox.
    pub(super) load: CachePadded<AtomicU32>,
    pub(super) counters: CachePadded<Counters>,
}

pub(super) enum Mail {
    Client(Client),
    Carried(Vec<MigratedConnection>),
}

pub(super) struct Client {
    pub(super) service: u32,
    pub(super) socket: OwnedFd,
}

pub struct WorkerPool {
    pub(super) shared: Arc<Shared>,
    threads: RefCell<Vec<JoinHandle<Option<Leaks>>>>,
    pub driver: &'static str,
    /// Why that driver.
    pub reason: String,
}

impl WorkerPool {
    pub fn start(settings: PoolSettings) -> io::Result<Self> {
        let requested = || "chosen with --io".to_owned();
        match settings.driver {
            DriverChoice::Uring => Self::start_on::<Uring>(settings, "uring", requested()),
            DriverChoice::Epoll => Self::start_on::<Epoll>(settings, "epoll", requested()),
            DriverChoice::Auto => {
                Self::start_on::<Uring>(settings, "uring", "io_uring is available".to_owned())
                    .or_else(|error| {
                        let reason = format!("io_uring is unusable ({error})");
                        Self::start_on::<Epoll>(settings, "epoll", reason)
                    })
            }
        }
    }

    pub fn workers(&self) -> usize {
        self.shared.desks.len()
    }

    pub fn publish(&self, plan: Plan) {
        self.shared.plan.store(Arc::new(plan));
        self.wake();
    }

    pub fn expect_canary(&self, from: Option<SocketAddr>) {
        self.shared.canary.store(from.map(Arc::new));
    }

    pub fn reports(&self) -> &Mailbox<Report> {
        &self.shared.reports
    }

    pub fn connections(&self) -> u32 {
        self.shared.desks.iter().map(|desk| desk.load.load(Relaxed)).sum()
    }

    pub fn counters(&self) -> impl Iterator<Item = &Counters> {
        self.shared.desks.iter().map(|desk| &*desk.counters)
    }

    pub fn max_connections(&self) -> u32 {
        self.shared.settings.max_connections
    }

    /// Makes every worker take a turn.
    pub fn wake(&self) {
        self.shared.desks.iter().for_each(|desk| desk.clients.ring());
    }

    /// Once `Mode::Pause` is published, waits the moment that workers need to give up everything.
    pub fn collect_connections(&self) -> Vec<MigratedConnection> {
        let mut all: Vec<_> =
            (0..self.workers()).flat_map(|_| self.shared.given_up.wait()).collect();
        for desk in &self.shared.desks {
            let before = all.len();
            for mail in desk.clients.drain() {
                match mail {
                    Mail::Client(Client { service, socket }) => {
                        all.push(MigratedConnection { service, client: socket, backend: None })
                    }
                    Mail::Carried(carried) => all.extend(carried),
                }
            }
            desk.load.fetch_sub((all.len() - before) as u32, Relaxed);
        }
        all
    }

    /// Deals connections out evenly. The workers must not be paused.
    pub fn adopt(&self, mut connections: Vec<MigratedConnection>) {
        for (dealt, desk) in self.shared.desks.iter().enumerate() {
            let share = connections
                .split_off(connections.len() - connections.len() / (self.workers() - dealt));
            desk.load.fetch_add(share.len() as u32, Relaxed);
            desk.clients.post_patiently(Mail::Carried(share));
        }
    }

    /// Resets what is still open, and returns each worker's totals once it has ended.
    pub fn stop(&self) -> Vec<(&Counters, Leaks)> {
        self.publish(Plan { services: Vec::new(), mode: Mode::Stop });
        let ended = self.threads.take().into_iter().map(|thread| thread.join().ok().flatten());
        self.counters().zip(ended).filter_map(|(counters, left)| Some((counters, left?))).collect()
    }

    /// Everything but the threads.
    pub(super) fn new(
        settings: PoolSettings,
        driver: &'static str,
        reason: String,
    ) -> io::Result<Self> {
        let desk = |_| {
            let clients = Mailbox::new(HANDOFFS_MAX)?;
            Ok(Desk { clients, load: CachePadded::default(), counters: CachePadded::default() })
        };
        let shared = Arc::new(Shared {
            settings,
            plan: ArcSwap::default(),
            canary: ArcSwapOption::empty(),
            desks: (0..settings.workers).map(desk).collect::<io::Result<_>>()?,
            reports: Mailbox::new(REPORTS_MAX)?,
            given_up: Mailbox::new(settings.workers)?,
        });
        Ok(Self { shared, threads: RefCell::default(), driver, reason })
    }

    fn start_on<D: Driver>(
        settings: PoolSettings,
        driver: &'static str,
        reason: String,
    ) -> io::Result<Self> {
        let cores = allowed_cores();
        let pin = settings.pin && cores.len() == settings.workers;
        let mut pool = Self::new(settings, driver, reason)?;
        // Locked memory can run out at any ring, and all workers must use the same driver.
        for index in 0..settings.workers {
            pool.spawn::<D>(index, cores.get(index).copied().filter(|_| pin))?;
        }
        Ok(pool)
    }

    fn spawn<D: Driver>(&mut self, index: usize, core: Option<usize>) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        let (started, outcome) = mpsc::sync_channel(1);
        let body = move || {
            if let Some(core) = core {
                let mut cores = CpuSet::new();
                cores.set(core);
                // Only a matter of speed.
                let _ = sched_setaffinity(None, &cores);
            }
            // A ring belongs to the thread that made it.
            let worker = Worker::<D>::new(&shared, index).map_err(|error| started.send(Err(error)));
            let worker = worker.ok()?;
            let _ = started.send(Ok(()));
            Some(worker.run())
        };
        self.threads
            .get_mut()
            .push(thread::Builder::new().name(format!("worker-{index}")).spawn(body)?);
        outcome.recv().map_err(io::Error::other)?
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.stop();
    }
}

fn allowed_cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect()
}
