//! A real worker on real sockets, turned by hand, so that a seed fixes the order of events.

mod life_cycle;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hawser_net::Address;
use hawser_net::egress::DialTarget;

use super::Worker;
use crate::driver::{Descriptor, Driver, Epoll, Owner, Uring, Wait};
use crate::{
    Backend, DriverChoice, Eligibility, Mode, Plan, PoolSettings, Route, ServicePlan, WorkerPool,
    WorkerSizes, listen,
};

const PATIENCE: Duration = Duration::from_secs(60);

struct Bench<'a, D> {
    pool: &'a WorkerPool,
    worker: Worker<'a, D>,
    plan: Plan,
    address: SocketAddr,
    backends: [TcpListener; 2],
}

fn pool(sizes: WorkerSizes) -> WorkerPool {
    let settings = PoolSettings {
        workers: 1,
        pin: false,
        driver: DriverChoice::Auto,
        max_connections: 1000,
        extra_dials: 4,
        sizes,
    };
    WorkerPool::new(settings, "", String::new()).unwrap()
}

impl<'a, D: Driver> Bench<'a, D> {
    fn new(pool: &'a WorkerPool) -> Self {
        let open = || TcpListener::from(listen(([127, 0, 0, 1], 0).into(), false).unwrap());
        let (listener, backends) = (open(), [open(), open()]);
        let route = |backend: &TcpListener| {
            let address = backend.local_addr().unwrap();
            Route {
                backend: Arc::new(Backend::new(Address::Ip(address), 1, Instant::now())),
                target: DialTarget { dial: Some(address), proxy: None },
                rank: 0,
                eligibility: Eligibility::Usable,
                evictions: 0,
                // Too long for a second dial to begin beside the first.
                round_trip: PATIENCE,
                reachable_since: None,
            }
        };
        let address = listener.local_addr().unwrap();
        let service = ServicePlan {
            id: 0,
            listeners: vec![Arc::new(listener.into())],
            least_connections: true,
            settling: false,
            counters: Arc::new([Default::default()]),
            routes: backends.iter().map(route).collect(),
        };
        let plan = Plan { services: vec![service], mode: Mode::Serve };
        pool.publish(plan.clone());
        Self { pool, worker: Worker::new(&pool.shared, 0).unwrap(), plan, address, backends }
    }

    #[track_caller]
    fn turn_until(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !condition(self) {
            assert!(Instant::now() < deadline, "gave up waiting for {what}");
            self.worker.step(false);
        }
    }

    /// Returns the client's end, the server's end, and which backend that is.
    fn connect(&mut self) -> ([TcpStream; 2], usize) {
        let mut client = TcpStream::connect(self.address).unwrap();
        // Tells it from clients that left before they were served.
        client.write_all(b"!").unwrap();
        let (mut arrivals, mut found) = (Vec::new(), None);
        self.turn_until("a dial", |bench| {
            for (index, backend) in bench.backends.iter().enumerate() {
                arrivals.extend(backend.accept().map(|(server, _)| (server, index)));
            }
            found = arrivals.iter_mut().position(|(server, _)| {
                server.set_nonblocking(true).unwrap();
                matches!(server.read(&mut [0]), Ok(1))
            });
            found.is_some()
        });
        let (server, backend) = arrivals.swap_remove(found.unwrap());
        let ends = [client, server];
        for end in &ends {
            end.set_nonblocking(true).unwrap();
            end.set_nodelay(true).unwrap();
        }
        (ends, backend)
    }
}

#[test]
fn messages_allocate_nothing_on_uring() {
    messages_allocate_nothing::<Uring>();
}

#[test]
fn messages_allocate_nothing_on_epoll() {
    messages_allocate_nothing::<Epoll>();
}

fn messages_allocate_nothing<D: Driver>() {
    let pool = pool(WorkerSizes::default());
    let mut bench = Bench::<D>::new(&pool);
    let (ends, _) = bench.connect();
    let mut buffer = vec![0; 48 << 10];
    let mut exchange = |messages: usize| {
        for message in 0..messages {
            let size = if message % 100 < 50 { 200 } else { buffer.len() };
            let (mut sender, mut receiver) = (&ends[message % 2], &ends[1 - message % 2]);
            let (mut sent, mut received) = (0, 0);
            bench.turn_until("a message", |_| {
                sent += sender.write(&buffer[sent..size]).unwrap_or(0);
                received += receiver.read(&mut buffer).unwrap_or(0);
                received == size
            });
        }
    };
    exchange(200);

    let allocations = allocation_counter::measure(|| exchange(2000)).count_total;

    // The sweep allocates once in 5 s.
    assert!(allocations < 20, "{allocations} allocations");
    let counters = pool.counters().next().unwrap();
    assert!(counters.copied_bytes.get() > 0 && counters.spliced_bytes.get() > 0);
}

#[test]
fn a_closed_socket_that_lives_on_elsewhere_sends_no_events_on_uring() {
    a_closed_socket_that_lives_on_elsewhere_sends_no_events::<Uring>();
}

#[test]
fn a_closed_socket_that_lives_on_elsewhere_sends_no_events_on_epoll() {
    a_closed_socket_that_lives_on_elsewhere_sends_no_events::<Epoll>();
}

/// A child process has a copy of every socket until it executes.
fn a_closed_socket_that_lives_on_elsewhere_sends_no_events<D: Driver>() {
    let mut driver = D::new(WorkerSizes::default()).unwrap();
    let watch = |driver: &mut D, socket: &UnixStream| {
        let socket = driver.add(Descriptor::Own(socket.try_clone().unwrap().into()), Owner::Timer);
        driver.arm(&socket, Wait::Readable);
        socket
    };
    let ((copy, mut peer), (quiet, _silent)) =
        (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
    let closed = watch(&mut driver, &copy);
    driver.close(closed);
    watch(&mut driver, &quiet);

    peer.write_all(b"!").unwrap();

    driver.turn(false).unwrap();
    assert!(driver.next().is_none());
}
