//! Starts and stops the worker threads, and is the rest of the program's handle on them.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::counters::WorkerCounters;
use crate::driver::{Driver, Epoll, Uring};
use crate::listing::Listing;
use crate::migrated::MigratedConnection;
use crate::move_request::MoveRequest;
use crate::plan::{Mode, Plan, ServicePlan};
use crate::report_queue::ReportQueue;
use crate::settings::{DriverChoice, PoolSettings};
use crate::shared::{Client, Shared};
use crate::worker::{Leaks, Worker};

/// The kernel frees a closed ring's locked memory in the background, which takes about this long.
const RING_RELEASE_TIME: Duration = Duration::from_millis(100);
const SHORT_QUEUE_ATTEMPTS: usize = 3;

/// The running workers. Dropping the pool stops them.
pub struct WorkerPool {
    shared: Arc<Shared>,
    /// A thread returns `None` if its worker could not be set up.
    threads: RefCell<Vec<JoinHandle<Option<Leaks>>>>,
    /// The name of the driver in use: `uring` or `epoll`.
    pub driver: &'static str,
    /// Why that driver was chosen, in words for the log.
    pub reason: String,
}

impl WorkerPool {
    /// Starts the workers, and returns once all are running. They accept nothing until a plan is
    /// published.
    pub fn start(settings: PoolSettings) -> io::Result<Self> {
        const REQUESTED: &str = "chosen with --io";
        let start_on_uring = |reason| {
            retry_with_short_queues(settings, |settings| Self::start_on::<Uring>(settings, reason))
        };
        match settings.driver {
            DriverChoice::Uring => start_on_uring(REQUESTED),
            DriverChoice::Epoll => Self::start_on::<Epoll>(settings, REQUESTED),
            DriverChoice::Auto => match start_on_uring("io_uring is available") {
                Ok(pool) => Ok(pool),
                Err(error) => {
                    let reason = format!("io_uring is unusable ({error})");
                    Self::start_on::<Epoll>(settings, &reason)
                }
            },
        }
    }

    /// Returns the number of workers.
    pub fn workers(&self) -> usize {
        self.shared.workers.len()
    }

    /// Replaces the plan and wakes the workers. It does not wait for them to apply it.
    pub fn publish(&self, plan: Plan) {
        self.shared.plan.store(Arc::new(plan));
        self.wake();
    }

    /// Has the workers carry out one round of planned moves. It does not wait for them.
    pub fn request_moves(&self, request: &Arc<MoveRequest>) {
        for worker in &self.shared.workers {
            worker.request_moves(Arc::clone(request));
        }
    }

    /// Has a client that connects from the address `from` answered with
    /// [`CANARY_GREETING`](crate::CANARY_GREETING) and closed, not relayed. `None` ends that.
    pub fn expect_canary(&self, from: Option<SocketAddr>) {
        self.shared.canary.store(from.map(Arc::new));
    }

    /// Returns the queue on which the workers' reports arrive.
    pub fn reports(&self) -> &ReportQueue {
        &self.shared.reports
    }

    /// Returns the number of open client connections, including those still being dialled.
    pub fn connections(&self) -> u32 {
        self.shared.total_load()
    }

    /// Asks every worker for its open connections, which it collects between its other work.
    pub fn list_connections(&self) -> Listing {
        let (listing, reply) = Listing::new(self.workers());
        for worker in &self.shared.workers {
            worker.request_listing(reply.clone());
        }
        listing
    }

    /// Returns each worker's counters, in the order of the workers.
    pub fn counters(&self) -> impl Iterator<Item = &WorkerCounters> {
        self.shared.workers.iter().map(|worker| &*worker.counters)
    }

    /// Returns the limit on [`connections`](Self::connections).
    pub fn max_connections(&self) -> u32 {
        self.shared.max_connections.load(Relaxed)
    }

    /// Changes that limit. Connections that are open beyond it stay open.
    pub fn set_max_connections(&self, limit: u32) {
        self.shared.max_connections.store(limit, Relaxed);
    }

    /// Returns how many pipes the workers may have together.
    pub fn max_pipes(&self) -> usize {
        self.workers() * self.shared.settings.sizes.pipes
    }

    /// Returns whether the workers may poll before they sleep.
    pub fn may_busy_poll(&self) -> bool {
        self.shared.settings.busy_poll
    }

    /// Wakes every worker, which raises its [`WorkerCounters::turns`] unless it is stuck.
    pub fn wake(&self) {
        for worker in &self.shared.workers {
            worker.inbox.wake();
        }
    }

    /// Takes every connection from the workers, blocking for the moment that they need. The plan
    /// must have the mode [`Mode::Pause`].
    ///
    /// Returns `None`, and takes nothing, if a worker has not paused by `deadline`. The workers
    /// then go on with their connections when the mode changes.
    pub fn export_connections(&self, deadline: Instant) -> Option<Vec<MigratedConnection>> {
        let Mode::Pause(number) = self.shared.plan.load().mode else { return None };
        for worker in &self.shared.workers {
            while !worker.has_completed_pause(number) {
                self.shared.pause_signals.receive_by(deadline)?;
            }
        }
        let mut connections = Vec::new();
        for worker in &self.shared.workers {
            let count_before = connections.len();
            connections.extend(worker.take_exported());
            // A paused worker does not read its inbox, so more clients may be waiting there.
            for Client { service, socket } in worker.inbox.drain() {
                connections.push(MigratedConnection { service, client: socket, backend: None });
            }
            worker.remove_load((connections.len() - count_before) as u32);
        }
        Some(connections)
    }

    /// Spreads migrated connections evenly over the workers, which must not be paused.
    pub fn import_connections(&self, mut connections: Vec<MigratedConnection>) {
        for (index, worker) in self.shared.workers.iter().enumerate() {
            let workers_left = self.workers() - index;
            let share_len = connections.len() / workers_left;
            worker.store_exported(connections.split_off(connections.len() - share_len));
            worker.inbox.wake();
        }
    }

    /// Resets the connections that are still open, waits for the workers to end, and returns each
    /// one's totals. A second call returns an empty list.
    pub fn stop(&self) -> Vec<(&WorkerCounters, Leaks)> {
        // The services stay in the plan, so that the resets reach their access logs.
        let mut services = Vec::new();
        for service in &self.shared.plan.load().services {
            services.push(Arc::new(ServicePlan { listeners: Vec::new(), ..(**service).clone() }));
        }
        self.publish(Plan { services, mode: Mode::Stop });
        let mut totals = Vec::new();
        for (counters, thread) in self.counters().zip(self.threads.take()) {
            if let Ok(Some(leaks)) = thread.join() {
                totals.push((counters, leaks));
            }
        }
        totals
    }

    /// Makes a pool that has no threads yet.
    pub(crate) fn new<D: Driver>(settings: PoolSettings, reason: &str) -> io::Result<Self> {
        Ok(Self {
            shared: Arc::new(Shared::new(settings)?),
            threads: RefCell::default(),
            driver: D::NAME,
            reason: reason.to_owned(),
        })
    }

    #[cfg(test)]
    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    fn start_on<D: Driver>(settings: PoolSettings, reason: &str) -> io::Result<Self> {
        let cores = allowed_cores();
        let pin = settings.pin && cores.len() == settings.workers;
        let mut pool = Self::new::<D>(settings, reason)?;
        // Locked memory can run out at any worker's ring. All workers must use the same driver, so
        // one failure drops the pool, which stops the workers that did start.
        for index in 0..settings.workers {
            let core = if pin { cores.get(index).copied() } else { None };
            pool.spawn::<D>(index, core)?;
        }
        Ok(pool)
    }

    /// Starts one worker's thread, and waits to learn whether its worker could be set up.
    fn spawn<D: Driver>(&mut self, index: usize, core: Option<usize>) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        let (result_sender, result_receiver) = mpsc::sync_channel(1);
        let body = move || {
            if let Some(core) = core {
                pin_this_thread(core);
            }
            // Only the thread that created a ring may use it, so the worker is set up here.
            match Worker::<D>::new(&shared, index) {
                Ok(worker) => {
                    let _ = result_sender.send(Ok(()));
                    Some(worker.run())
                }
                Err(error) => {
                    let _ = result_sender.send(Err(error));
                    None
                }
            }
        };
        let thread = thread::Builder::new().name(format!("worker-{index}")).spawn(body)?;
        self.threads.get_mut().push(thread);
        result_receiver.recv().map_err(io::Error::other)?
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The first workers' long completion queues can use up the locked memory that would do for all
/// workers with short ones.
fn retry_with_short_queues<T>(
    mut settings: PoolSettings,
    mut start: impl FnMut(PoolSettings) -> io::Result<T>,
) -> io::Result<T> {
    for _ in 0..SHORT_QUEUE_ATTEMPTS {
        match start(settings) {
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {}
            result => return result,
        }
        settings.sizes.completion_entries = 2 * settings.sizes.ring_entries;
        thread::sleep(RING_RELEASE_TIME);
    }
    start(settings)
}

fn allowed_cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect()
}

fn pin_this_thread(core: usize) {
    let mut cores = CpuSet::new();
    cores.set(core);
    // Pinning affects only speed, so a failure is ignored.
    let _ = sched_setaffinity(None, &cores);
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;
    use crate::settings::WorkerSizes;

    #[test]
    fn only_a_lack_of_memory_is_retried_with_short_queues() {
        let settings = PoolSettings {
            workers: 4,
            pin: false,
            driver: DriverChoice::Auto,
            busy_poll: false,
            max_connections: 100_000,
            extra_dials: 0,
            sizes: WorkerSizes::default(),
        };
        let start_despite = |errno: Errno| {
            retry_with_short_queues(settings, |settings| {
                let entries = settings.worker_sizes().completion_entries;
                if entries > 512 { Err(errno.into()) } else { Ok(entries) }
            })
        };
        assert_eq!(start_despite(Errno::NOMEM).ok(), Some(512));
        assert_eq!(start_despite(Errno::PERM).ok(), None);
    }
}
