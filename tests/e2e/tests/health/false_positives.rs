//! Faults during which hawser must not reset any connection.

use std::array;
use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::{
    Ending, HawserExt, Link, Pki, Probes, READ_THROUGH, Server, Session, on_both_drivers, proxy,
    server_at,
};
use hawser_rig::Driver::{self, Uring};
use hawser_rig::{Hawser, Validity, WAIT_TIMEOUT, wait_until};

use crate::{apiserver_proxy, cluster};

on_both_drivers!(
    a_pause_of_hawser_itself_cuts_nothing,
    a_silent_connection_and_stalled_readers_outlive_the_lost_flow_limit,
);

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn the_only_backend_is_kept_while_it_answers_probes_three_seconds_late() {
    let pki = Pki::default();
    let server = pki.apiserver();
    let hawser = apiserver_proxy(Uring, &pki, [&server]).start();
    hawser.wait_until_ready([&server]);
    let mut idle = Session::open(hawser.address());
    let busy = Session::open(hawser.address()).request_in_background();

    server.set_probes(Probes::Delay(seconds(3)));
    for _ in 0..15 {
        hawser.assert_no_resets_for(seconds(1));
        Session::open(hawser.address()).assert_works();
    }

    idle.assert_works();
    busy.stop().unwrap();
}

#[test]
fn an_etcd_stall_on_every_server_cuts_nothing_though_ours_recovers_last() {
    let (hawser, servers, _pki) = cluster(Uring);
    let mut session = Session::open(hawser.address());
    let (ours, others): (Vec<_>, Vec<_>) =
        servers.iter().partition(|server| server.address == session.backend);

    for server in others.iter().chain(&ours) {
        server.hang_path(READ_THROUGH);
    }
    hawser
        .wait_for_event("the hold", WAIT_TIMEOUT, |event| event.is_about("held", session.backend));
    hawser.assert_no_resets_for(seconds(5));
    for server in &others {
        server.restore_path(READ_THROUGH);
    }
    hawser.assert_no_resets_for(seconds(4));
    ours[0].restore_path(READ_THROUGH);

    hawser.wait_until_ready(&servers);
    hawser.assert_no_resets_for(seconds(8));
    session.assert_works();
}

fn a_pause_of_hawser_itself_cuts_nothing(driver: Driver) {
    let (hawser, mut servers, _pki) = cluster(driver);
    // There is no busy client, because its traffic would show that the backend is alive and hide a
    // wrong verdict.
    let mut idle = Session::open(hawser.address());

    // hawser is paused at the worst moment: a ping is outstanding, and will look ten seconds
    // overdue.
    let in_use = server_at(&mut servers, idle.backend);
    wait_until("the watch to open", WAIT_TIMEOUT, || in_use.recorded().pings > 0);
    let pings = in_use.recorded().pings;
    in_use.set_probes(Probes::Hang);
    wait_until("another ping", WAIT_TIMEOUT, || in_use.recorded().pings > pings);
    hawser.freeze();
    in_use.set_probes(Probes::Answer);
    thread::sleep(seconds(10));
    hawser.thaw();

    // A wrong eviction could be delayed by the 10 s grace period after a shared failure and by a
    // lengthened fail timeout, so the wait covers both.
    hawser.assert_no_resets_for(seconds(30));
    idle.assert_works();
}

fn a_silent_connection_and_stalled_readers_outlive_the_lost_flow_limit(driver: Driver) {
    let servers = [Server::start(), Server::start()];
    let hawser = proxy(driver, &servers, "--probe websocket").start();
    hawser.wait_until_ready(&servers);
    let mut links: [_; 3] = array::from_fn(|_| Link::open(hawser.address()));
    links[1].client.send_until_stalled();
    links[2].server.send_until_stalled();

    hawser.assert_no_resets_for(seconds(75));

    for link in &mut links {
        link.server.receive(link.client.sent.position());
        link.client.receive(link.server.sent.position());
        link.assert_works();
    }
}

fn assert_serves_without_verdicts(hawser: &Hawser, servers: &mut [Server], cause: &str) {
    let warning =
        hawser.wait_for_event("the warning", WAIT_TIMEOUT, |event| event.is("credentials"));
    assert!(warning.text("reason").contains(cause), "{warning:?}");
    let mut session = Session::open(hawser.address());
    hawser.assert_no_resets_for(seconds(8));
    session.assert_works();
    let mut warnings = hawser.events();
    // On a busy machine a late answer makes a backend suspect for a moment, which is no fault.
    warnings.retain(|event| event.text("level") == "WARN" && event.fields["state"] != "suspect");
    assert_eq!(warnings.len(), 1, "{warnings:?}");

    server_at(servers, session.backend).freeze();

    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
    assert_ne!(Session::open(hawser.address()).backend, session.backend);
    assert_eq!(hawser.events_named("credentials").len(), 1);
}

#[test]
fn with_every_probe_rejected_traffic_flows_and_a_dead_server_is_left() {
    let pki = Pki::default();
    let mut servers = [pki.apiserver(), pki.apiserver(), pki.apiserver()];
    for server in &servers {
        server.set_probes(Probes::Fail(401));
    }
    let hawser = apiserver_proxy(Uring, &pki, &servers).start();

    assert_serves_without_verdicts(&hawser, &mut servers, "401");
}

fn assert_serves_with_a_wrong_clock(validity: Validity, cause: &str) {
    let pki = Pki::default();
    let mut servers = [pki.apiserver(), pki.apiserver(), pki.apiserver()];
    for server in &servers {
        pki.certify(server, "127.0.0.1", validity);
    }
    let hawser = apiserver_proxy(Uring, &pki, &servers).start();

    assert_serves_without_verdicts(&hawser, &mut servers, cause);
}

#[test]
fn with_the_clock_a_month_ahead_traffic_flows_and_a_dead_server_is_left() {
    assert_serves_with_a_wrong_clock(Validity::days(-60, -30), "expired");
}

#[test]
fn with_the_clock_a_month_behind_traffic_flows_and_a_dead_server_is_left() {
    assert_serves_with_a_wrong_clock(Validity::days(30, 60), "yet");
}

#[test]
fn credentials_that_lapse_everywhere_at_once_cut_nothing() {
    let (hawser, servers, _pki) = cluster(Uring);
    let mut session = Session::open(hawser.address());

    for server in &servers {
        server.set_probes(Probes::Fail(401));
    }

    hawser.wait_for_event("the warning", WAIT_TIMEOUT, |event| event.is("credentials"));
    hawser.assert_no_resets_for(seconds(8));
    session.assert_works();
}

#[test]
fn status_429_keeps_the_last_verdict() {
    let [ready, unready, witness] = [Server::start(), Server::start(), Server::start()];
    unready.set_probes(Probes::Fail(503));
    let hawser = proxy(Uring, [&ready, &unready, &witness], "--probe http").start();
    hawser.wait_until_ready([&ready, &witness]);
    hawser.wait_for_state(unready.address, "not-ready", WAIT_TIMEOUT);
    let mut sessions: [_; 4] = array::from_fn(|_| Session::open(hawser.address()));

    for server in [&ready, &unready] {
        server.set_probes(Probes::Fail(429));
    }
    hawser.assert_no_resets_for(seconds(15));

    assert!(sessions.iter().any(|session| session.backend == ready.address));
    for session in &mut sessions {
        session.assert_works();
    }
    assert_eq!(hawser.state(ready.address), "ready");
    assert_eq!(hawser.state(unready.address), "not-ready");
}

fn assert_is_drained(leave: impl FnOnce(&mut Server)) {
    let (hawser, mut servers, _pki) = cluster(Uring);
    let mut session = Session::open(hawser.address());

    let left = Instant::now();
    leave(server_at(&mut servers, session.backend));
    wait_until("new connections to go elsewhere", WAIT_TIMEOUT, || {
        Session::open(hawser.address()).backend != session.backend
    });
    while left.elapsed() < seconds(25) {
        session.assert_works();
        assert_ne!(Session::open(hawser.address()).backend, session.backend);
        thread::sleep(seconds(1));
    }

    assert_eq!(session.ending_within(2 * WAIT_TIMEOUT), Some(Ending::Reset));
}

#[test]
fn a_server_that_announces_shutdown_is_avoided_and_given_time_to_finish() {
    let report = "[+]ping ok\n[+]etcd ok\n[-]shutdown failed: reason withheld\nreadyz check failed";
    assert_is_drained(|server| server.set_path("/readyz", 500, report));
}

#[test]
fn a_server_that_closes_its_listener_is_given_time_to_finish() {
    assert_is_drained(Server::close_listener);
}
