//! `--probe-interval`, and the requests that routine probes leave out.

use std::array;
use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::{HawserExt, Link, Pki, Probes, READ_THROUGH, Server, Session, proxy, server_at};
use hawser_rig::Driver::Uring;
use hawser_rig::{Hawser, Upgradable, WAIT_TIMEOUT, command, hawser_binary, wait_until};

use crate::apiserver_proxy;

fn requests(server: &Server) -> usize {
    server.recorded().requests.len()
}

fn requests_for(server: &Server, path: &str) -> usize {
    server.recorded().requests_for(path).len()
}

/// The default interval takes 50 s for this many probes.
#[track_caller]
fn assert_probes_often(server: &Server) {
    let before = requests(server);
    wait_until("sixty probes", WAIT_TIMEOUT, || requests(server) >= before + 60);
}

/// The first probes may still arrive. The default interval would add more.
#[track_caller]
fn assert_probes_seldom(server: &Server) {
    thread::sleep(Duration::from_secs(1));
    let before = requests(server);
    thread::sleep(Duration::from_secs(5));
    assert!(requests(server) <= before + 2, "{} probes", requests(server) - before);
}

#[test]
fn the_file_sets_the_interval_and_a_reload_or_an_upgrade_changes_it() {
    let server = Server::start();
    let builder = proxy(Uring, [&server], "--probe http --listen 127.0.0.1:0");
    let hawser = Upgradable::start(builder, "probe-interval = '1m'");
    hawser.wait_until_ready([&server]);
    assert_probes_seldom(&server);

    hawser.configure("probe-interval = '100ms'");
    hawser.reload();
    assert_probes_often(&server);

    hawser.configure("probe-interval = '1m'");
    hawser.upgrade();
    assert_probes_seldom(&server);
}

#[test]
fn the_variable_sets_the_interval() {
    let server = Server::start();
    let mut launcher = command(hawser_binary());
    launcher.env("HAWSER_PROBE_INTERVAL", "100ms");
    let _hawser = proxy(Uring, [&server], "--probe http").launcher(launcher).start();
    assert_probes_often(&server);
}

/// The next routine readiness probe is minutes away, so only the client's hint can cause these.
#[test]
fn at_a_long_interval_a_waiting_client_still_leaves_a_frozen_server_or_one_without_etcd() {
    let faults: [fn(&mut Server); 2] = [Server::freeze, |server| server.hang_path(READ_THROUGH)];
    for fault in faults {
        let pki = Pki::default();
        let mut servers: [_; 3] = array::from_fn(|_| pki.apiserver());
        let hawser = apiserver_proxy(Uring, &pki, &servers).args(["--probe-interval=1m"]).start();
        hawser.wait_until_ready(&servers);
        let mut link = Link::open(hawser.address());
        link.assert_works();

        fault(server_at(&mut servers, link.backend));
        link.client.send(10);

        assert!(link.client.is_reset_within(WAIT_TIMEOUT));
    }
}

fn start_apiservers<const N: usize>(pki: &Pki) -> (Hawser, [Server; N]) {
    let servers: [_; N] = array::from_fn(|_| pki.apiserver());
    let flags = ["--probe-interval=100ms", "--failover-after=8s"];
    let hawser = apiserver_proxy(Uring, pki, &servers).args(flags).start();
    hawser.wait_until_ready(&servers);
    (hawser, servers)
}

#[test]
fn routine_readiness_is_one_request_and_a_failing_readyz_is_still_found() {
    let pki = Pki::default();
    let (hawser, mut servers) = start_apiservers::<2>(&pki);
    let reads = |server: &Server| requests_for(server, READ_THROUGH);
    wait_until("twenty reads", WAIT_TIMEOUT, || servers.iter().any(|server| reads(server) >= 20));
    servers.sort_by_key(reads);
    let [standby, in_use] = &servers;

    let checks = requests_for(in_use, "/readyz");
    assert!((2..=reads(in_use) / 2).contains(&checks), "{checks} of {}", reads(in_use));
    wait_until("/readyz alone on the standby", WAIT_TIMEOUT, || {
        requests_for(standby, "/readyz") > reads(standby)
    });

    in_use.set_path("/readyz", 500, "[-]kms-providers failed");
    hawser.wait_for_state(in_use.address, "not-ready", WAIT_TIMEOUT);
}

#[test]
fn every_readiness_probe_asks_readyz_while_new_connections_come() {
    let pki = Pki::default();
    let (hawser, [server]) = start_apiservers(&pki);
    let _session = Session::open(hawser.address());
    let reads = || requests_for(&server, READ_THROUGH);
    let at_the_start = reads();
    wait_until("the connection to be counted", WAIT_TIMEOUT, || reads() > at_the_start + 1);

    let left_out = || {
        let seen = server.recorded();
        seen.requests_for(READ_THROUGH).len().saturating_sub(seen.requests_for("/readyz").len())
    };
    let before = left_out();
    wait_until("ten more reads", WAIT_TIMEOUT, || reads() > at_the_start + 11);
    assert!(left_out() <= before + 1);
}

#[test]
fn a_supervisor_that_is_starting_is_left_alone_only_while_another_is_ready() {
    let pki = Pki::default();
    let [starting, mut ready] = array::from_fn(|_| pki.supervisor("rke2", ""));
    starting.set_probes(Probes::Fail(503));
    let builder = proxy(Uring, [&starting, &ready], "--probe supervisor --failover-after 8s");
    let hawser = builder.args(pki.flags()).start();
    hawser.wait_until_ready([&ready]);
    hawser.wait_for_state(starting.address, "not-ready", WAIT_TIMEOUT);

    let began = Instant::now();
    let before = requests(&starting);
    thread::sleep(Duration::from_secs(12));
    let asked = (requests(&starting) - before) as u64;
    assert!(asked <= 1 + began.elapsed().as_secs() / 8, "{asked} requests");

    ready.kill();
    let before = requests(&starting);
    wait_until("the usual pace", WAIT_TIMEOUT, || requests(&starting) >= before + 4);
    starting.set_probes(Probes::Answer);
    hawser.wait_until_ready([&starting]);
}
