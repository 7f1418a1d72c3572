//! A first fault does not hide or delay a second one.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::{Ending, Probes, Session, server_at};
use hawser_rig::Driver::Uring;
use hawser_rig::{Hawser, WAIT_TIMEOUT, wait_until};

use crate::cluster;

fn wait_for_eviction_reason(hawser: &Hawser, backend: SocketAddr) -> String {
    let eviction = hawser.wait_for_event("the eviction", 2 * WAIT_TIMEOUT, |event| {
        event.is_about("evicted", backend)
    });
    eviction.text("reason").to_owned()
}

#[test]
fn a_draining_server_that_hangs_is_evicted_for_its_silence() {
    let (hawser, mut servers, _pki) = cluster(Uring);
    let mut session = Session::open(hawser.address());
    let server = server_at(&mut servers, session.backend);

    server.close_listener();
    assert_ne!(Session::open(hawser.address()).backend, session.backend);
    hawser.wait_for_state(session.backend, "down", WAIT_TIMEOUT);
    session.assert_works();
    server.set_probes(Probes::Hang);

    let reason = wait_for_eviction_reason(&hawser, session.backend);
    assert!(reason.contains("silent for"), "{reason}");
    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
}

/// A server that seems to have slowed down is evicted after 6 s of silence at the least. On an
/// overloaded machine it may really be slow, so there are several tries.
#[test]
fn a_stall_of_hawser_is_not_taken_for_a_slowdown_of_the_server() {
    assert!((0..4).any(|_| seconds_of_silence_until_eviction_after_a_stall() < 5.0));
}

fn seconds_of_silence_until_eviction_after_a_stall() -> f32 {
    let (hawser, mut servers, _pki) = cluster(Uring);
    let session = Session::open(hawser.address());
    let server = server_at(&mut servers, session.backend);
    wait_until("the watch to open", WAIT_TIMEOUT, || server.recorded().pings > 0);

    // The delay is too short to be a slowdown, and gives this thread time to stop hawser.
    server.set_probes(Probes::Delay(Duration::from_millis(40)));
    let pings = server.recorded().pings;
    let give_up_at = Instant::now() + WAIT_TIMEOUT;
    while server.recorded().pings == pings {
        assert!(Instant::now() < give_up_at, "no ping came");
        thread::sleep(Duration::from_millis(1));
    }
    hawser.freeze();
    thread::sleep(Duration::from_millis(150));
    server.set_probes(Probes::Hang);
    hawser.thaw();

    let reason = wait_for_eviction_reason(&hawser, session.backend);
    let (_, after) = reason.split_once("silent for ").unwrap_or_else(|| panic!("{reason}"));
    after.split(' ').next().unwrap().parse().unwrap()
}
