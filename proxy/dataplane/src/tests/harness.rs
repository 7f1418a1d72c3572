//! A real worker on real sockets. The test takes the worker's turns for it, on its own thread, so
//! that a seed fixes the order of events.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hawser_net::egress::DialTarget;
use hawser_net::{Address, Eligibility};
use socket2::SockRef;

use crate::counters::WorkerCounters;
use crate::driver::{Driver, PollMode};
use crate::migrated::MigratedConnection;
use crate::plan::{Backend, Mode, Plan, Route, ServicePlan};
use crate::pool::WorkerPool;
use crate::settings::{DriverChoice, PoolSettings, WorkerSizes};
use crate::socket::listen;
use crate::worker::Worker;

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// One worker that serves one listener, with two backends.
pub(super) struct Harness<'a, D> {
    pub(super) pool: &'a WorkerPool,
    pub(super) worker: Worker<'a, D>,
    /// The plan that was last published.
    pub(super) plan: Plan,
    /// The address to which clients connect.
    pub(super) address: SocketAddr,
    backends: [TcpListener; 2],
}

/// Returns a pool for one worker, with no thread.
pub(super) fn pool<D: Driver>(sizes: WorkerSizes) -> WorkerPool {
    let settings = PoolSettings {
        workers: 1,
        pin: false,
        driver: DriverChoice::Auto,
        busy_poll: true,
        max_connections: 1000,
        extra_dials: 4,
        sizes,
    };
    WorkerPool::new::<D>(settings, "chosen by the test").unwrap()
}

impl<'a, D: Driver> Harness<'a, D> {
    pub(super) fn new(pool: &'a WorkerPool) -> Self {
        let listener = open_listener();
        let backends = [open_listener(), open_listener()];
        let address = listener.local_addr().unwrap();
        let service = ServicePlan {
            id: 0,
            listeners: vec![Arc::new(listener.into())],
            balance: crate::BalanceMode::LeastConnections,
            turn: Arc::default(),
            settling: false,
            counters: Arc::new([Default::default()]),
            routes: backends.iter().map(route_to).collect(),
            connections: Default::default(),
        };
        let plan = Plan { services: vec![Arc::new(service)], mode: Mode::Serve };
        pool.publish(plan.clone());
        Self { pool, worker: Worker::new(pool.shared(), 0).unwrap(), plan, address, backends }
    }

    pub(super) fn counters(&self) -> &'a WorkerCounters {
        self.pool.counters().next().unwrap()
    }

    /// Makes the worker find a client's socket full soon after that client stops reading. It
    /// applies to the clients that connect later.
    pub(super) fn shorten_send_queues(&self) {
        SockRef::from(&*self.plan.services[0].listeners[0]).set_tcp_notsent_lowat(4096).unwrap();
    }

    /// Pauses the worker and takes its connections, as an upgrade does.
    pub(super) fn export(&mut self, pause_number: u32) -> Vec<MigratedConnection> {
        self.set_mode(Mode::Pause(pause_number));
        self.pool.export_connections(Instant::now()).unwrap()
    }

    pub(super) fn import(&mut self, connections: Vec<MigratedConnection>) {
        let count = connections.len();
        self.set_mode(Mode::Serve);
        self.pool.import_connections(connections);
        self.turn_until("the import", |harness| harness.worker.connection_count() >= count);
    }

    fn set_mode(&mut self, mode: Mode) {
        self.plan.mode = mode;
        self.pool.publish(self.plan.clone());
        self.turn_until("the plan", |harness| harness.worker.plan().mode == mode);
    }

    #[track_caller]
    pub(super) fn turn_until(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        while !condition(self) {
            assert!(Instant::now() < deadline, "timed out waiting for {what}");
            self.worker.step(PollMode::NoWait);
        }
    }

    /// Connects through the worker. Returns the client's and the server's end, and the index of the
    /// backend that was chosen.
    pub(super) fn connect(&mut self) -> ([TcpStream; 2], usize) {
        let mut client = TcpStream::connect(self.address).unwrap();
        // This byte tells the connection from those of clients that left before they were served.
        client.write_all(b"!").unwrap();
        let mut accepted = Vec::new();
        let mut found = None;
        self.turn_until("a dial", |harness| {
            for (index, backend) in harness.backends.iter().enumerate() {
                if let Ok((server, _)) = backend.accept() {
                    accepted.push((server, index));
                }
            }
            found = accepted.iter_mut().position(|(server, _)| {
                server.set_nonblocking(true).unwrap();
                matches!(server.read(&mut [0]), Ok(1))
            });
            found.is_some()
        });
        let (server, backend) = accepted.swap_remove(found.unwrap());
        let ends = [client, server];
        for end in &ends {
            end.set_nonblocking(true).unwrap();
            end.set_nodelay(true).unwrap();
        }
        (ends, backend)
    }
}

pub(super) fn open_listener() -> TcpListener {
    TcpListener::from(listen(([127, 0, 0, 1], 0).into(), false).unwrap())
}

pub(super) fn route_to(backend: &TcpListener) -> Route {
    let address = backend.local_addr().unwrap();
    Route {
        backend: Arc::new(Backend::new(Address::Ip(address), 1, Instant::now())),
        target: DialTarget { dial: Some(address), proxy: None },
        rank: 0,
        weight: 1,
        is_backup: false,
        eligibility: Eligibility::Usable,
        evictions: 0,
        // This is so long that no second attempt ever starts in parallel with the first.
        round_trip: WAIT_TIMEOUT,
        reachable_since: None,
    }
}
