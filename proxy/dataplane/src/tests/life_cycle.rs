//! Opens, uses, resets, evicts and migrates connections in a random order, and checks four things:
//! no end gets a wrong byte, no truncated stream ends in a FIN, an undisturbed stream arrives
//! whole, and nothing leaks. `TEST_SEED` replays one seed, or runs a range such as `100-400`.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fastrand::Rng;
use socket2::SockRef;

use super::harness::{Harness, pool};
use crate::driver::{Driver, Epoll, PollMode, Uring};
use crate::settings::{RingFeatures, WorkerSizes};

const SEEDS: u64 = 30;
const STEPS: usize = 400;
const WRITE_BYTES_MAX: usize = 1 << 20;

/// Each end sends these bytes from an offset of its own, and stops sending when they run out.
static PAYLOAD: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut payload = vec![0; 16 << 20];
    Rng::with_seed(0).fill(&mut payload);
    payload
});

#[test]
fn holds_on_uring() {
    holds_on_uring_with(RingFeatures::All);
}

#[test]
fn holds_on_uring_with_no_receive_limit() {
    holds_on_uring_with(RingFeatures::Incremental);
}

#[test]
fn holds_on_uring_with_plain_buffers() {
    holds_on_uring_with(RingFeatures::Basic);
}

#[test]
fn holds_on_epoll() {
    for seed in chosen_seeds().unwrap_or(1..=SEEDS) {
        run_seed::<Epoll>(seed, RingFeatures::All, &mut Coverage::new());
    }
}

fn holds_on_uring_with(features: RingFeatures) {
    let first = 1 + SEEDS * features as u64;
    let mut coverage = Coverage::new();
    for seed in chosen_seeds().unwrap_or(first..=first + SEEDS - 1) {
        run_seed::<Uring>(seed, features, &mut coverage);
    }
    println!("{coverage:#?}");
    // One seed that is being replayed need not take every path.
    if chosen_seeds().is_none() {
        assert!(coverage.values().all(|&count| count > 0), "a path was never taken");
    }
}

fn chosen_seeds() -> Option<RangeInclusive<u64>> {
    let text = std::env::var("TEST_SEED").ok()?;
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    let parse = |number: &str| number.parse().expect("TEST_SEED is a number, or FIRST-LAST");
    Some(parse(first)..=parse(last))
}

/// How often each of the worker's rare paths was taken.
type Coverage = BTreeMap<&'static str, u64>;

fn count(coverage: &mut Coverage, path: &'static str, times: u64) {
    *coverage.entry(path).or_default() += times;
}

/// The client's or the server's end of a connection.
struct End {
    /// This is `None` once the end has sent a RST.
    stream: Option<TcpStream>,
    /// Where in `PAYLOAD` this end's bytes begin.
    offset: usize,
    sent: usize,
    half_closed: bool,
    received: usize,
    saw_end: bool,
    saw_reset: bool,
}

impl End {
    /// Notes a RST in the result of a read or a write, and returns the byte count if there is one.
    /// The kernel reports a RST only once, to either call. After that, reads return 0.
    fn record(&mut self, result: io::Result<usize>) -> Option<usize> {
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::ConnectionReset) {
            self.saw_reset = true;
        }
        result.ok()
    }

    fn write(&mut self, max_bytes: usize) {
        if self.half_closed {
            return;
        }
        let Some(mut stream) = self.stream.as_ref() else { return };
        let rest = &PAYLOAD[self.offset + self.sent..];
        let written = stream.write(&rest[..max_bytes.min(rest.len())]);
        self.sent += self.record(written).unwrap_or(0);
    }

    fn half_close(&mut self) {
        if let Some(stream) = &self.stream
            && stream.shutdown(Shutdown::Write).is_ok()
        {
            self.half_closed = true;
        }
    }
}

/// Both ends of one connection through the worker.
struct Pair {
    ends: [End; 2],
    backend: usize,
    /// Whether the test has given the worker a reason to reset the connection.
    may_be_reset: bool,
    is_evicted: bool,
}

impl Pair {
    /// Reads once at one end and checks what arrives. Returns whether that end's stream is over.
    fn read(&mut self, side: usize, buffer: &mut [u8]) -> bool {
        let [end, peer] = self.ends.get_disjoint_mut([side, 1 - side]).unwrap();
        let Some(mut stream) = end.stream.as_ref() else { return true };
        let read = stream.read(buffer);
        if let Some(read) = end.record(read) {
            let expected = &PAYLOAD[peer.offset + end.received..];
            assert!(expected.starts_with(&buffer[..read]), "wrong bytes");
            end.received += read;
            end.saw_end |= read == 0;
        }
        let is_whole = peer.half_closed && end.received == peer.sent;
        assert!(!end.saw_end || end.saw_reset || is_whole, "a truncated stream ended in FIN");
        assert!(!end.saw_reset || self.may_be_reset, "a connection was reset for no reason");
        end.saw_end
    }

    /// Reads once at each end. Returns whether both streams are over.
    fn read_both(&mut self, buffer: &mut [u8]) -> bool {
        let is_client_done = self.read(0, buffer);
        let is_server_done = self.read(1, buffer);
        is_client_done && is_server_done
    }

    fn reset(&mut self, side: usize) {
        self.may_be_reset = true;
        if let Some(stream) = self.ends[side].stream.take() {
            close_with_reset(stream);
        }
    }
}

fn close_with_reset(stream: TcpStream) {
    SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
}

fn run_seed<D: Driver>(seed: u64, features: RingFeatures, coverage: &mut Coverage) {
    println!("TEST_SEED={seed}");
    let mut rng = Rng::with_seed(seed);
    let ring_entries = 4 << rng.u8(..4);
    let pool = pool::<D>(WorkerSizes {
        ring_entries,
        completion_entries: ring_entries << rng.u8(..3),
        buffers: 1 << rng.u8(..4),
        multishot_bytes: 4096 << rng.u8(..8),
        features,
        pipes: rng.usize(..4),
    });
    let mut harness = Harness::<D>::new(&pool);
    if rng.bool() {
        harness.shorten_send_queues();
    }
    let mut pairs = Vec::new();
    let mut buffer = vec![0; WRITE_BYTES_MAX];
    for step in 0..STEPS {
        let size = rng.usize(1..=WRITE_BYTES_MAX >> rng.clone().u8(..16));
        let side = rng.usize(..2);
        // The step acts on one of the newest connections, which are the likeliest to be open.
        let age = rng.usize(..5);
        let pair = pairs.iter_mut().rev().nth(age);
        match (rng.u8(..100), pair) {
            (0..5, _) | (_, None) => pairs.push(open_pair(&mut harness, &mut rng)),
            (5, _) => {
                write_on_all(&mut pairs, &mut rng);
                let sends = evict(&mut harness, side, &mut pairs);
                count(coverage, "sends batched during an eviction", sends);
            }
            (6..8, _) => {
                write_on_all(&mut pairs, &mut rng);
                let sends = migrate(&mut harness, step as u32);
                count(coverage, "sends batched during an export", sends);
            }
            (8..10, _) => close_with_reset(TcpStream::connect(harness.address).unwrap()),
            (10..12, Some(pair)) => pair.reset(side),
            (12..16, Some(pair)) => pair.ends[side].half_close(),
            (16..50, Some(pair)) => pair.ends[side].write(size),
            (50..65, Some(pair)) => {
                pair.read(side, &mut buffer[..size]);
            }
            (65..69, _) => {
                for _ in 0..5 {
                    write_on_all(&mut pairs, &mut rng);
                    harness.worker.step(PollMode::NoWait);
                }
            }
            (69, _) => pairs.push(open_stalled_pair(&mut harness, &mut rng)),
            (70, Some(pair)) if rng.u8(..4) == 0 => {
                for _ in 0..20 {
                    pair.ends[side].write(WRITE_BYTES_MAX / 4);
                    harness.worker.step(PollMode::NoWait);
                    pair.read(1 - side, &mut buffer);
                }
            }
            _ => harness.worker.step(PollMode::NoWait),
        }
    }

    for pair in pairs.iter_mut().filter(|pair| pair.is_evicted) {
        harness.turn_until("an eviction to reach both ends", |_| pair.read_both(&mut buffer));
    }
    for pair in &mut pairs {
        for end in &mut pair.ends {
            end.half_close();
        }
        harness.turn_until("a connection to end", |_| pair.read_both(&mut buffer));
    }
    let counters = harness.counters();
    count(coverage, "multishot receives", counters.multishot_receives.get());
    count(coverage, "exhausted buffers", counters.buffer_shortages.get());
    count(coverage, "short sends", counters.short_sends.get());
    count(coverage, "receives after a reader stalled", counters.late_receives.get());
    count(coverage, "tails released", counters.tail_releases.get());
    count(coverage, "spliced bytes", counters.spliced_bytes.get());
    assert_nothing_leaks(harness);
}

/// Sends a small message from both ends of the newest connections, for the worker's next turn.
fn write_on_all(pairs: &mut [Pair], rng: &mut Rng) {
    for end in pairs.iter_mut().rev().take(6).flat_map(|pair| &mut pair.ends) {
        end.write(rng.usize(1..2000));
    }
}

/// Opens a connection whose server sends what its client does not read yet: messages that earn a
/// multishot receive and are too small to start splicing, and then a burst.
fn open_stalled_pair(harness: &mut Harness<impl Driver>, rng: &mut Rng) -> Pair {
    let mut pair = open_pair(harness, rng);
    // The larger size usually lies across two buffers, so the sink can fill between its two parts.
    let message_bytes = if rng.bool() { 31_000 } else { rng.usize(1..16_000) };
    for message in 0..rng.usize(6..20) {
        pair.ends[1].write(if message < 6 { 100 } else { message_bytes });
        harness.worker.step(PollMode::NoWait);
    }
    pair.ends[1].write(200_000);
    pair
}

fn open_pair(harness: &mut Harness<impl Driver>, rng: &mut Rng) -> Pair {
    let (streams, backend) = harness.connect();
    let ends = streams.map(|stream| End {
        stream: Some(stream),
        offset: rng.usize(..PAYLOAD.len() / 2),
        sent: 0,
        half_closed: false,
        received: 0,
        saw_end: false,
        saw_reset: false,
    });
    Pair { ends, backend, may_be_reset: false, is_evicted: false }
}

/// Returns how many sends were batched until the end of the turn in which the eviction began.
fn evict(harness: &mut Harness<impl Driver>, backend: usize, pairs: &mut [Pair]) -> u64 {
    let sends_before = harness.counters().batched_sends.get();
    Arc::make_mut(&mut harness.plan.services[0]).routes[backend].evictions += 1;
    harness.pool.publish(harness.plan.clone());
    let evictions = harness.plan.services[0].routes[backend].evictions;
    harness.turn_until("the plan", |harness| {
        harness.worker.plan().services[0].routes[backend].evictions == evictions
    });
    for pair in pairs.iter_mut().filter(|pair| pair.backend == backend) {
        pair.may_be_reset = true;
        pair.is_evicted = true;
    }
    harness.counters().batched_sends.get() - sends_before
}

/// Returns how many sends were batched between the request to pause and the export.
fn migrate(harness: &mut Harness<impl Driver>, pause_number: u32) -> u64 {
    let sends_before = harness.counters().batched_sends.get();
    let connections = harness.export(pause_number);
    let sends = harness.counters().batched_sends.get() - sends_before;
    harness.import(connections);
    sends
}

fn assert_nothing_leaks(mut harness: Harness<impl Driver>) {
    harness.turn_until("the worker to close everything", |harness| harness.worker.is_idle());
    let Harness { pool, worker, plan, .. } = harness;
    assert_eq!((pool.connections(), worker.attempt_count(), worker.dial_count()), (0, 0, 0));
    assert!(!worker.has_pending_close());
    assert!(plan.services[0].routes.iter().all(|route| route.backend.connections() == 0));
    pool.stop();
    let leaks = worker.run();
    assert_eq!((leaks.buffers, leaks.pipes), (0, 0));
}
