//! What a multishot receive must not change: back-pressure, and the passing on of a RST.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use socket2::SockRef;

use super::harness::{Harness, pool};
use crate::copied::COPY_BUDGET_BYTES;
use crate::driver::{Leg, PollMode, Uring};
use crate::settings::{RingFeatures, WorkerSizes};

fn in_every_mode(test: impl Fn(&mut Harness<Uring>)) {
    for features in [RingFeatures::All, RingFeatures::Incremental, RingFeatures::Basic] {
        println!("{features:?}");
        let pool = pool::<Uring>(WorkerSizes { features, ..WorkerSizes::default() });
        test(&mut Harness::new(&pool));
    }
}

/// Returns the client and the server of a connection whose server is read by a multishot receive.
fn connect_with_multishot(harness: &mut Harness<Uring>) -> [TcpStream; 2] {
    let ([mut client, mut server], _) = harness.connect();
    let before = harness.counters().multishot_receives.get();
    for _ in 0..10 {
        server.write_all(b"!").unwrap();
        harness.turn_until("a message", |_| client.read(&mut [0]).is_ok());
    }
    assert!(harness.counters().multishot_receives.get() > before);
    [client, server]
}

#[test]
fn a_reset_that_arrives_together_with_bytes_is_passed_on_after_them() {
    in_every_mode(|harness| {
        let [mut client, mut server] = connect_with_multishot(harness);

        server.write_all(b"goodbye").unwrap();
        SockRef::from(&server).set_linger(Some(Duration::ZERO)).unwrap();
        drop(server);

        let mut received = Vec::new();
        harness.turn_until("the reset", |_| {
            client.read_to_end(&mut received).unwrap_err().kind() == ErrorKind::ConnectionReset
        });
        assert_eq!(received, b"goodbye");
    });
}

#[test]
fn a_stalled_reader_holds_no_shared_buffer_and_a_bounded_copy() {
    in_every_mode(|harness| {
        harness.shorten_send_queues();
        let [_stalled, mut server] = connect_with_multishot(harness);
        // The messages are too small to start splicing.
        harness.turn_until("the client's socket to fill", |harness| {
            let _ = server.write(&[1; 3000]);
            harness.counters().short_sends.get() > 0
        });
        for _ in 0..1000 {
            let _ = server.write(&[1; 30_000]);
            harness.worker.step(PollMode::NoWait);
        }
        // A burst may have used up the buffers for one turn before the reader stalled.
        let shortages = harness.counters().buffer_shortages.get();

        connect_with_multishot(harness);

        assert_eq!(harness.counters().buffer_shortages.get(), shortages);
        for connection in harness.export(1) {
            let unsent = connection.backend.unwrap().halves[Leg::Backend as usize].unsent_len();
            assert!(unsent <= 1 << 20, "{unsent} bytes");
        }
    });
}

#[test]
fn no_multishot_receive_stays_armed_while_the_copies_exceed_their_budget() {
    in_every_mode(|harness| {
        harness.shorten_send_queues();
        let (stalled, _) = harness.connect();
        let mut exported = harness.export(1);
        let halves = &mut exported[0].backend.as_mut().unwrap().halves;
        halves[Leg::Backend as usize].unsent = vec![0; 2 * COPY_BUDGET_BYTES];
        harness.import(Vec::new());
        let [mut client, mut server] = connect_with_multishot(harness);

        harness.import(exported);
        harness.turn_until("the import", |harness| harness.worker.connection_count() == 2);
        harness.worker.step(PollMode::NoWait);
        let before = harness.counters().multishot_receives.get();
        for _ in 0..10 {
            server.write_all(b"!").unwrap();
            harness.turn_until("a message", |_| client.read(&mut [0]).is_ok());
        }
        assert_eq!(harness.counters().multishot_receives.get(), before);

        drop(stalled);
        harness.turn_until("the reset", |harness| harness.worker.connection_count() == 1);
        connect_with_multishot(harness);
    });
}
