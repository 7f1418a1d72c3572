//! How clients are divided among workers. The test takes every worker's turns on its own thread,
//! so it decides which workers run, whatever else the machine is doing.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::harness::{self, open_listener, route_to};
use crate::driver::{Driver, Epoll, PollMode, Uring};
use crate::plan::{Backend, Mode, Plan, ServicePlan};
use crate::pool::WorkerPool;
use crate::settings::{PoolSettings, WorkerSizes};
use crate::worker::Worker;

const WORKERS: usize = 8;
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

macro_rules! on_both_drivers {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn uring() {
                super::$name(super::Workers::<super::Uring>::new(&super::pool::<super::Uring>()));
            }

            #[test]
            fn epoll() {
                super::$name(super::Workers::<super::Epoll>::new(&super::pool::<super::Epoll>()));
            }
        }
    )+};
}

on_both_drivers!(
    short_connections_stay_with_the_worker_that_accepted_them,
    a_burst_that_one_worker_accepts_is_spread_evenly,
    every_client_is_served_while_a_worker_is_starved,
    a_pause_that_one_worker_misses_loses_no_connection,
);

fn pool<D: Driver>() -> WorkerPool {
    let one_worker = harness::pool::<D>(WorkerSizes::default()).shared().settings;
    WorkerPool::new::<D>(PoolSettings { workers: WORKERS, ..one_worker }, "").unwrap()
}

struct Workers<'a, D> {
    pool: &'a WorkerPool,
    workers: Vec<Worker<'a, D>>,
    /// The indexes of the workers that get turns.
    running: Vec<usize>,
    plan: Plan,
    address: SocketAddr,
    backend: TcpListener,
}

impl<'a, D: Driver> Workers<'a, D> {
    fn new(pool: &'a WorkerPool) -> Self {
        let listener = open_listener();
        let backend = open_listener();
        let address = listener.local_addr().unwrap();
        let mut route = route_to(&backend);
        route.backend = Arc::new(Backend::new(route.backend.address, WORKERS, Instant::now()));
        let service = ServicePlan {
            id: 0,
            listeners: vec![Arc::new(listener.into())],
            balance: crate::BalanceMode::LeastConnections,
            turn: Arc::default(),
            settling: false,
            counters: (0..WORKERS).map(|_| Default::default()).collect(),
            routes: vec![route],
            connections: Default::default(),
        };
        let plan = Plan { services: vec![Arc::new(service)], mode: Mode::Drain };
        let workers = (0..WORKERS).map(|index| Worker::new(pool.shared(), index).unwrap());
        let running = (0..WORKERS).collect();
        let mut this = Self { pool, workers: workers.collect(), running, plan, address, backend };
        this.set_mode(Mode::Serve);
        this
    }

    fn set_mode(&mut self, mode: Mode) {
        self.plan.mode = mode;
        self.pool.publish(self.plan.clone());
        self.turn_until("the plan", |this| {
            this.running.iter().all(|&index| this.workers[index].plan().mode == mode)
        });
        // io_uring submits the accepts in the next turn.
        self.turn();
    }

    fn turn(&mut self) {
        for &index in &self.running {
            self.workers[index].step(PollMode::NoWait);
        }
    }

    #[track_caller]
    fn turn_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        while !condition(self) {
            assert!(Instant::now() < deadline, "timed out waiting for {what}");
            self.turn();
        }
    }

    fn connect(&self, count: usize) -> Vec<TcpStream> {
        (0..count).map(|_| TcpStream::connect(self.address).unwrap()).collect()
    }

    /// Returns the servers' ends of the next `count` connections.
    fn await_dials(&mut self, count: usize) -> Vec<TcpStream> {
        let mut servers = Vec::new();
        self.turn_until("the dials", |this| {
            servers.extend(this.backend.incoming().map_while(Result::ok));
            servers.len() == count
        });
        servers
    }

    fn loads(&self) -> Vec<u32> {
        self.pool.shared().workers.iter().map(|worker| worker.load()).collect()
    }
}

fn short_connections_stay_with_the_worker_that_accepted_them(mut workers: Workers<impl Driver>) {
    for round in 0..100 {
        // Sometimes a few workers take all of a batch, as happens when the rest are slow to wake.
        workers.running = (0..=round % WORKERS).collect();
        let clients = workers.connect(16);
        workers.turn_until("the accepts", |this| this.pool.connections() == 16);
        workers.running = (0..WORKERS).collect();
        drop((workers.await_dials(16), clients));
        workers.turn_until("the closes", |this| this.pool.connections() == 0);
    }

    let local: u64 = workers.pool.counters().map(|worker| worker.local_connections.get()).sum();
    assert!(local >= 1440, "only {local} of 1600 were served by the worker that accepted them");
}

fn a_burst_that_one_worker_accepts_is_spread_evenly(mut workers: Workers<impl Driver>) {
    let _clients = workers.connect(160);
    let _servers = {
        // Each round gives the first worker many turns, and each of the others one.
        workers.running = [vec![0; 40], (1..WORKERS).collect()].concat();
        workers.await_dials(160)
    };

    let loads = workers.loads();
    assert!(loads.iter().all(|load| (15..=25).contains(load)), "{loads:?}");
}

fn every_client_is_served_while_a_worker_is_starved(mut workers: Workers<impl Driver>) {
    // The first worker is at the head of the wait queue, and is one of the two that watch it.
    workers.running.remove(0);
    let mut connections = Vec::new();
    for count in [1, 1, 1, 60] {
        connections.push((workers.connect(count), workers.await_dials(count)));
    }

    assert_eq!(workers.loads()[0], 0);
    assert_eq!(workers.pool.connections(), 63);
}

fn a_pause_that_one_worker_misses_loses_no_connection(mut workers: Workers<impl Driver>) {
    let clients = workers.connect(24);
    let servers = workers.await_dials(24);
    for mut client in &clients {
        client.write_all(b"?").unwrap();
    }
    let read_one_byte_at_each_server = |workers: &mut Workers<_>| {
        for mut server in &servers {
            server.set_nonblocking(true).unwrap();
            workers.turn_until("a byte", |_| matches!(server.read(&mut [0]), Ok(1)));
        }
    };
    read_one_byte_at_each_server(&mut workers);

    workers.running.pop();
    workers.set_mode(Mode::Pause(1));
    assert!(workers.pool.export_connections(Instant::now()).is_none());
    // The last worker pauses just too late.
    workers.running.push(WORKERS - 1);
    workers.set_mode(Mode::Pause(1));
    workers.set_mode(Mode::Serve);

    for mut client in &clients {
        client.write_all(b"?").unwrap();
    }
    read_one_byte_at_each_server(&mut workers);
    assert_eq!(workers.pool.connections(), 24);
}
