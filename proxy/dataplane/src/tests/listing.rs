//! A worker lists its connections a few at a time, and relays in between.

use std::io::{Read, Write};

use super::harness::{Harness, pool};
use crate::driver::{Driver, Epoll, PollMode, Uring};
use crate::settings::WorkerSizes;

const CONNECTIONS: usize = 200;

#[test]
fn a_listing_leaves_turns_for_messages_on_uring() {
    a_listing_leaves_turns_for_messages::<Uring>();
}

#[test]
fn a_listing_leaves_turns_for_messages_on_epoll() {
    a_listing_leaves_turns_for_messages::<Epoll>();
}

fn a_listing_leaves_turns_for_messages<D: Driver>() {
    let pool = pool::<D>(WorkerSizes::default());
    let mut harness = Harness::<D>::new(&pool);
    let pairs: Vec<_> = (0..CONNECTIONS).map(|_| harness.connect().0).collect();
    // The first of these is abandoned, which must not keep the others from being answered.
    let [_, mut second, mut third] = [(); 3].map(|()| pool.list_connections());

    harness.worker.step(PollMode::NoWait);
    (&pairs[0][0]).write_all(b"?").unwrap();
    for _ in 0..2 * CONNECTIONS / 64 - 1 {
        harness.worker.step(PollMode::NoWait);
    }
    assert!(second.try_next().is_none(), "a turn has listed too many");
    harness.turn_until("the message", |_| matches!((&pairs[0][1]).read(&mut [0]), Ok(1)));

    let mut lists = Vec::new();
    harness.turn_until("the lists", |_| {
        lists.extend(second.try_next().into_iter().chain(third.try_next()));
        second.is_complete() && third.is_complete()
    });
    assert!(lists.iter().all(|list| list.len() == CONNECTIONS));
    let bytes: u64 = lists[1].iter().map(|open| open.record.bytes[0]).sum();
    assert_eq!(bytes, CONNECTIONS as u64 + 1);
}
