//! Whatever befalls connections, and in whatever order: no end gets a wrong byte, no cut stream
//! ends in FIN, an untouched one arrives whole, and nothing is left over. `TEST_SEED` replays one.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use socket2::SockRef;

use super::{Bench, pool};
use crate::driver::{Driver, Epoll, Uring};
use crate::{Mode, WorkerSizes};

const SEEDS: u64 = 60;
const STEPS: usize = 400;
const WRITE_BYTES_MAX: usize = 1 << 20;

/// Each stream is a window on this, and stops sending where it ends.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 16 << 20];
    Rng::with_seed(0).fill(&mut noise);
    noise
});

#[test]
fn holds_on_uring() {
    seeds().for_each(play::<Uring>);
}

#[test]
fn holds_on_epoll() {
    seeds().for_each(play::<Epoll>);
}

fn seeds() -> std::ops::RangeInclusive<u64> {
    let chosen = std::env::var("TEST_SEED").map(|seed| seed.parse().expect("a number"));
    chosen.map_or(1..=SEEDS, |seed| seed..=seed)
}

struct End {
    /// Nothing once it has sent a RST.
    stream: Option<TcpStream>,
    start: usize,
    sent: usize,
    half_closed: bool,
    received: usize,
    saw_end: bool,
    saw_reset: bool,
}

impl End {
    /// The kernel tells of a RST once, to a read or to a write. After that, reads return 0.
    fn count(&mut self, result: io::Result<usize>) -> Option<usize> {
        self.saw_reset |= result.as_ref().is_err_and(|e| e.kind() == ErrorKind::ConnectionReset);
        result.ok()
    }

    fn write(&mut self, most: usize) {
        let Some(mut stream) = self.stream.as_ref().filter(|_| !self.half_closed) else { return };
        let rest = &NOISE[self.start + self.sent..];
        let written = stream.write(&rest[..most.min(rest.len())]);
        self.sent += self.count(written).unwrap_or(0);
    }

    fn half_close(&mut self) {
        self.half_closed |=
            self.stream.as_ref().is_some_and(|s| s.shutdown(Shutdown::Write).is_ok());
    }
}

struct Pair {
    ends: [End; 2],
    backend: usize,
    is_cut: bool,
    is_evicted: bool,
}

impl Pair {
    /// Returns whether that side has nothing more to come.
    fn read(&mut self, side: usize, buffer: &mut [u8]) -> bool {
        let [end, peer] = self.ends.get_disjoint_mut([side, 1 - side]).unwrap();
        let Some(mut stream) = end.stream.as_ref() else { return true };
        let read = stream.read(buffer);
        if let Some(read) = end.count(read) {
            assert!(NOISE[peer.start + end.received..].starts_with(&buffer[..read]), "wrong bytes");
            end.received += read;
            end.saw_end |= read == 0;
        }
        let is_whole = peer.half_closed && end.received == peer.sent;
        assert!(!end.saw_end || end.saw_reset || is_whole, "a cut stream ended in FIN");
        assert!(!end.saw_reset || self.is_cut, "a connection was reset for no reason");
        end.saw_end
    }

    fn has_wound_up(&mut self, buffer: &mut [u8]) -> bool {
        self.read(0, buffer) & self.read(1, buffer)
    }
}

fn reset(stream: TcpStream) {
    SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
}

fn play<D: Driver>(seed: u64) {
    println!("TEST_SEED={seed}");
    let mut rng = Rng::with_seed(seed);
    let pool = pool(WorkerSizes {
        ring_entries: 4 << rng.u8(..4),
        buffers: 1 << rng.u8(..4),
        pipes: rng.usize(..4),
    });
    let mut bench = Bench::<D>::new(&pool);
    let mut pairs = Vec::new();
    let mut buffer = vec![0; WRITE_BYTES_MAX];
    for step in 0..STEPS {
        let size = rng.usize(1..=WRITE_BYTES_MAX >> rng.clone().u8(..16));
        // Mostly the newest, which are the likeliest to be alive.
        let (side, age) = (rng.usize(..2), rng.usize(..5));
        let pair = pairs.len().checked_sub(age + 1).map(|at| &mut pairs[at]);
        match (rng.u8(..100), pair) {
            (0..5, _) | (_, None) => pairs.push(bench.open_pair(&mut rng)),
            (5, _) => bench.evict(side, &mut pairs),
            (6..8, _) => bench.carry_over(step as u32),
            (8..10, _) => reset(TcpStream::connect(bench.address).unwrap()),
            (10..12, Some(pair)) => {
                pair.is_cut = true;
                pair.ends[side].stream.take().into_iter().for_each(reset);
            }
            (12..16, Some(pair)) => pair.ends[side].half_close(),
            (16..50, Some(pair)) => pair.ends[side].write(size),
            (50..65, Some(pair)) => drop(pair.read(side, &mut buffer[..size])),
            _ => bench.worker.step(false),
        }
    }

    for pair in pairs.iter_mut().filter(|pair| pair.is_evicted) {
        bench.turn_until("an eviction to reach both ends", |_| pair.has_wound_up(&mut buffer));
    }
    for pair in &mut pairs {
        pair.ends.iter_mut().for_each(End::half_close);
        bench.turn_until("a connection to end", |_| pair.has_wound_up(&mut buffer));
    }
    bench.assert_nothing_is_left();
}

impl<D: Driver> Bench<'_, D> {
    fn open_pair(&mut self, rng: &mut Rng) -> Pair {
        let (streams, backend) = self.connect();
        let ends = streams.map(|stream| End {
            stream: Some(stream),
            start: rng.usize(..NOISE.len() / 2),
            sent: 0,
            half_closed: false,
            received: 0,
            saw_end: false,
            saw_reset: false,
        });
        Pair { ends, backend, is_cut: false, is_evicted: false }
    }

    fn evict(&mut self, backend: usize, pairs: &mut [Pair]) {
        self.plan.services[0].routes[backend].evictions += 1;
        self.pool.publish(self.plan.clone());
        let evictions = self.plan.services[0].routes[backend].evictions;
        self.turn_until("the plan", |bench| {
            bench.worker.plan.services[0].routes[backend].evictions == evictions
        });
        for pair in pairs.iter_mut().filter(|pair| pair.backend == backend) {
            (pair.is_cut, pair.is_evicted) = (true, true);
        }
    }

    /// As in an upgrade.
    fn carry_over(&mut self, number: u32) {
        let mut publish = |mode| {
            self.plan.mode = mode;
            self.pool.publish(self.plan.clone());
            self.turn_until("the plan", |bench| bench.worker.plan.mode == mode);
            self.pool
        };
        let carried = publish(Mode::Pause(number)).collect_connections();
        let count = carried.len();
        publish(Mode::Serve).adopt(carried);
        self.turn_until("the mail", |bench| bench.worker.connections.slots().count() >= count);
    }

    fn assert_nothing_is_left(mut self) {
        self.turn_until("the worker to let go of everything", |bench| {
            let worker = &bench.worker;
            worker.connections.is_empty() && !worker.evicting && worker.driver.is_quiet()
        });
        let Self { pool, worker, plan, .. } = self;
        assert_eq!((pool.connections(), worker.attempts, worker.dials.len()), (0, 0, 0));
        assert!(worker.condemned.is_empty());
        assert!(plan.services[0].routes.iter().all(|route| route.backend.connections() == 0));
        pool.stop();
        let left = worker.run();
        assert_eq!((left.buffers, left.pipes), (0, 0));
    }
}
