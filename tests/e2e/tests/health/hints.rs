//! A hint from a worker triggers an early probe, within a budget, and never evicts a backend by
//! itself.

use std::io::{Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::{HawserExt, Link, READ_THROUGH, Server, on_both_drivers, server_at};
use hawser_rig::{Driver, WAIT_TIMEOUT, wait_until};

use crate::cluster;

on_both_drivers!(
    unanswered_client_bytes_bring_a_probe_forward,
    a_window_update_is_no_answer,
    a_backend_reset_brings_a_probe_forward,
    a_watch_that_goes_quiet_brings_a_probe_forward,
    a_storm_of_hints_stays_within_the_budget_and_cuts_nothing,
);

fn readiness_probes(server: &Server) -> usize {
    server.recorded().requests_for(READ_THROUGH).len()
}

fn wait_for_next_probe(server: &Server) {
    let before = readiness_probes(server);
    wait_until("a readiness probe", 3 * WAIT_TIMEOUT, || readiness_probes(server) > before);
}

/// Readiness is probed about every 5 s, so a probe within 2 s of the previous one was triggered by
/// the hint.
fn assert_brings_a_probe_forward(driver: Driver, hint: impl Fn(Link) -> Option<Link>) {
    let (hawser, mut servers, _pki) = cluster(driver);
    let mut in_use = Link::open(hawser.address());
    in_use.assert_works();
    let server = server_at(&mut servers, in_use.backend);

    // An overloaded machine may be late with one probe, so there are several tries.
    let was_early = (0..5).any(|_| {
        let mut link = Link::open(hawser.address());
        link.assert_works();
        wait_for_next_probe(server);
        let last_probe = Instant::now();
        let before = readiness_probes(server);
        thread::sleep(Duration::from_millis(500));
        if readiness_probes(server) > before {
            return false;
        }
        let _link = hint(link);
        wait_until("a readiness probe", WAIT_TIMEOUT, || readiness_probes(server) > before);
        last_probe.elapsed() < Duration::from_millis(2000)
    });
    assert!(was_early);
}

fn unanswered_client_bytes_bring_a_probe_forward(driver: Driver) {
    assert_brings_a_probe_forward(driver, |mut link| {
        link.client.send(10);
        Some(link)
    });
}

/// An apiserver that has lost etcd acknowledges a request's body like this, and then says nothing.
fn a_window_update_is_no_answer(driver: Driver) {
    let mut tls_record = [0; 35];
    tls_record[..5].copy_from_slice(&[23, 3, 3, 0, 30]);
    assert_brings_a_probe_forward(driver, |mut link| {
        link.client.transfer(&mut link.server, 100);
        link.server.stream.write_all(&tls_record).unwrap();
        let mut relayed = [0; 35];
        link.client.stream.read_exact(&mut relayed).unwrap();
        assert_eq!(relayed, tls_record);
        Some(link)
    });
}

fn a_backend_reset_brings_a_probe_forward(driver: Driver) {
    assert_brings_a_probe_forward(driver, |mut link| {
        link.server.reset();
        link.client.read_to_end();
        None
    });
}

fn a_watch_that_goes_quiet_brings_a_probe_forward(driver: Driver) {
    let (hawser, mut servers, _pki) = cluster(driver);
    let mut watch = Link::open(hawser.address());
    let server = server_at(&mut servers, watch.backend);

    // The events stop just after a routine probe, so the next routine one is over 4 s away. An
    // overloaded machine may interrupt the events or be late with a probe, so there are several tries.
    let was_early = (0..5).any(|_| {
        let steady_at = Instant::now() + Duration::from_secs(3);
        let mut before = readiness_probes(server);
        wait_until("a readiness probe during the events", 3 * WAIT_TIMEOUT, || {
            watch.server.transfer(&mut watch.client, 100);
            if Instant::now() < steady_at {
                before = readiness_probes(server);
            }
            readiness_probes(server) > before
        });
        let stopped = Instant::now();
        wait_for_next_probe(server);
        stopped.elapsed() < Duration::from_secs(2)
    });
    assert!(was_early);
    hawser.assert_no_resets_for(Duration::ZERO);
}

fn a_storm_of_hints_stays_within_the_budget_and_cuts_nothing(driver: Driver) {
    let (hawser, mut servers, _pki) = cluster(driver);
    let mut unanswered = vec![Link::open(hawser.address())];
    let server = server_at(&mut servers, unanswered[0].backend);

    let started = Instant::now();
    let before = readiness_probes(server);
    while started.elapsed() < Duration::from_secs(15) {
        unanswered.push(Link::open(hawser.address()));
        Link::open(hawser.address()).server.reset();
        thread::sleep(Duration::from_millis(50));
    }
    let probes = (readiness_probes(server) - before) as u64;

    let elapsed = started.elapsed().as_secs();
    let scheduled = 1 + elapsed / 3;
    let hinted = 3 + 1 + elapsed / 5;
    assert!(probes <= scheduled + hinted, "{probes} readiness probes in {elapsed} s");
    for link in &mut unanswered {
        link.assert_works();
    }
    hawser.assert_no_resets_for(Duration::ZERO);
}
