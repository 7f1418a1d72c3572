//! The work that a message costs, in counts that do not depend on the machine or its load.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::harness::{Harness, pool};
use crate::driver::{Driver, Uring};
use crate::settings::{RingFeatures, WorkerSizes};

const MESSAGE: [u8; 100] = [7; 100];

fn connect_many(harness: &mut Harness<impl Driver>, count: usize) -> Vec<[TcpStream; 2]> {
    (0..count).map(|_| harness.connect().0).collect()
}

/// Has every client send a message before the worker's next turn, and waits for all to arrive.
fn send_on_all(harness: &mut Harness<impl Driver>, pairs: &[[TcpStream; 2]]) {
    for pair in pairs {
        (&pair[0]).write_all(&MESSAGE).unwrap();
    }
    for pair in pairs {
        let mut received = 0;
        harness.turn_until("a message", |_| {
            received += (&pair[1]).read(&mut [0; MESSAGE.len()]).unwrap_or(0);
            received == MESSAGE.len()
        });
    }
}

#[test]
fn a_message_finds_the_buffers_exhausted_at_most_once() {
    let pool = pool::<Uring>(WorkerSizes { buffers: 2, ..WorkerSizes::default() });
    let mut harness = Harness::<Uring>::new(&pool);
    let pairs = connect_many(&mut harness, 200);

    send_on_all(&mut harness, &pairs);

    let shortages = pool.counters().next().unwrap().buffer_shortages.get();
    assert!((1..=200).contains(&shortages), "{shortages} shortages");
}

#[test]
fn messages_that_arrive_together_share_their_system_calls() {
    let pool = pool::<Uring>(WorkerSizes::default());
    let mut harness = Harness::<Uring>::new(&pool);
    let pairs = connect_many(&mut harness, 50);

    send_on_all(&mut harness, &pairs);

    let counters = pool.counters().next().unwrap();
    let (sends, batches) = (counters.batched_sends.get(), counters.send_batches.get());
    assert!(sends >= 40 && batches <= 8, "{sends} sends in {batches} batches");
}

#[test]
fn a_small_message_costs_one_completion_once_its_connection_is_known_to_be_busy() {
    for features in [RingFeatures::All, RingFeatures::Incremental, RingFeatures::Basic] {
        let pool = pool::<Uring>(WorkerSizes { features, ..WorkerSizes::default() });
        let mut harness = Harness::<Uring>::new(&pool);
        let pairs = connect_many(&mut harness, 200);
        for _ in 0..10 {
            send_on_all(&mut harness, &pairs);
        }
        let counters = harness.counters();
        let before = counters.multishot_receives.get();

        for _ in 0..5 {
            send_on_all(&mut harness, &pairs);
        }

        // A few messages lie across the end of a buffer.
        let receives = counters.multishot_receives.get() - before;
        assert!((1000..1020).contains(&receives), "{features:?}: {receives}");
    }
}

#[test]
fn a_short_connection_costs_six_completions() {
    let pool = pool::<Uring>(WorkerSizes::default());
    let mut harness = Harness::<Uring>::new(&pool);

    let mut fewest = u64::MAX;
    for _ in 0..100 {
        let before = harness.counters().completions.get();
        let ([mut client, mut server], _) = harness.connect();
        server.write_all(b"!").unwrap();
        harness.turn_until("the response", |_| client.read(&mut [0]).is_ok());
        drop(client);
        harness.turn_until("the FIN", |_| server.read(&mut [0]).is_ok());
        drop(server);
        harness.turn_until("the end", |harness| harness.worker.is_idle());
        fewest = fewest.min(harness.counters().completions.get() - before);
    }

    // They are the accept, the connect, and a message and a FIN each way. The timer adds more to
    // the connections during which it fires.
    assert_eq!(fewest, 6);
}
