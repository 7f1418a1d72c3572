//! Relaying a message allocates nothing, whether it is copied or spliced.

use std::io::{Read, Write};

use super::harness::{Harness, pool};
use crate::driver::{Driver, Epoll, Uring};
use crate::settings::WorkerSizes;

#[test]
fn messages_allocate_nothing_on_uring() {
    messages_allocate_nothing::<Uring>();
}

#[test]
fn messages_allocate_nothing_on_epoll() {
    messages_allocate_nothing::<Epoll>();
}

fn messages_allocate_nothing<D: Driver>() {
    let pool = pool::<D>(WorkerSizes::default());
    let mut harness = Harness::<D>::new(&pool);
    let (ends, _) = harness.connect();
    let mut buffer = vec![0; 48 << 10];
    let mut exchange = |messages: usize| {
        for message in 0..messages {
            let size = if message % 100 < 50 { 200 } else { buffer.len() };
            let mut sender = &ends[message % 2];
            let mut receiver = &ends[1 - message % 2];
            let mut sent = 0;
            let mut received = 0;
            harness.turn_until("a message", |_| {
                sent += sender.write(&buffer[sent..size]).unwrap_or(0);
                received += receiver.read(&mut buffer).unwrap_or(0);
                received == size
            });
        }
    };
    exchange(200);

    let allocations = allocation_counter::measure(|| exchange(2000)).count_total;

    // The flow scanner allocates once every 5 s.
    assert!(allocations < 20, "{allocations} allocations");
    let counters = pool.counters().next().unwrap();
    assert!(counters.copied_bytes.get() > 0 && counters.spliced_bytes.get() > 0);
}
