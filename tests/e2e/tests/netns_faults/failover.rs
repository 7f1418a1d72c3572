//! Network faults from which hawser must fail over quickly.

use std::array;
use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::{Ending, HawserExt, Pki, Session, on_both_drivers, proxy};
use hawser_rig::Driver::{self, Uring};
use hawser_rig::{Event, Network, WAIT_TIMEOUT, wait_until};

use crate::{Cluster, apiserver};

on_both_drivers!(
    #[ignore = "needs root, ip and nft"]
    three_unroutable_addresses_do_not_hold_up_the_one_that_works
);

fn three_unroutable_addresses_do_not_hold_up_the_one_that_works(driver: Driver) {
    let network = Network::new();
    let pki = Pki::default();
    let node = network.host();
    let working = network.host();
    let powered_off = [network.host(), network.host()];
    for host in &powered_off {
        host.power_off();
    }
    let unroutable = [powered_off[0].ip(), powered_off[1].ip(), network.unused_ip(0)];
    let server = apiserver(&pki, &working);
    let hawser = proxy(driver, [], "--probe apiserver --balance least-connections")
        .backends(unroutable.map(|ip| format!("{ip}:6443")))
        .backends([server.address])
        .args(pki.flags())
        .in_host(&node)
        .start();
    let timed_session = || {
        let started = Instant::now();
        let session = node.enter(|| Session::open(hawser.address()));
        (started.elapsed(), session)
    };

    let (first, _session) = timed_session();
    assert!(first < Duration::from_secs(5), "the first took {first:?}");

    hawser.wait_until_ready([&server]);
    let mut later: [_; 21] = array::from_fn(|_| timed_session());
    later.sort_by_key(|(took, _)| *took);
    let (median, _) = later[10];
    assert!(median < Duration::from_millis(240), "{median:?}: a silent address is dialled first");
}

#[test]
#[ignore = "needs root, ip and nft"]
fn the_tcp_probe_leaves_a_server_that_is_powered_off() {
    let cluster = Cluster::start(Uring, "--probe tcp --balance affinity");
    let mut session = cluster.session();

    cluster.backend(session.backend).0.power_off();

    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
    assert_ne!(cluster.session().backend, session.backend);
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_server_behind_a_rejecting_firewall_is_evicted_for_its_silence_and_not_drained() {
    let cluster = Cluster::start(Uring, "--probe apiserver");
    let mut link = cluster.link();
    link.assert_works();

    cluster.backend(link.backend).0.reject_incoming_with_icmp(link.backend.port());
    link.client.send(10);

    let is_eviction = |event: &Event| event.is_about("evicted", link.backend);
    let eviction = cluster.hawser.wait_for_event("the eviction", 2 * WAIT_TIMEOUT, is_eviction);
    assert!(eviction.text("reason").contains("silent for"), "{eviction:?}");
    assert_eq!(link.client.read_to_end(), Ending::Reset);
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_blackholed_servers_good_results_expire_and_its_probe_restarts_after_healing() {
    let cluster = Cluster::start(Uring, "--probe apiserver");
    let host = &cluster.hosts[0];
    let server = &cluster.servers[0];
    let descriptors = cluster.hawser.descriptors();

    host.power_off();
    wait_until("the verdict to expire", WAIT_TIMEOUT, || {
        cluster.hawser.state(server.address) != "ready"
    });
    thread::sleep(Duration::from_secs(15));
    host.heal();

    cluster.hawser.wait_for_state(server.address, "ready", 2 * WAIT_TIMEOUT);
    cluster.hawser.wait_for_descriptors(descriptors + cluster.servers.len());
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_probe_whose_own_flows_are_blackholed_starts_afresh_and_cuts_nothing() {
    let cluster = Cluster::start(Uring, "--probe apiserver");
    let mut link = cluster.link();
    link.assert_works();
    let (host, server) = cluster.backend(link.backend);
    wait_until("a ping", WAIT_TIMEOUT, || server.recorded().pings > 0);
    let relayed = link.server.stream.peer_addr().unwrap();

    for (_, remote) in host.connections().into_iter().filter(|(_, remote)| *remote != relayed) {
        host.drop_flow(remote.port());
    }

    let pings = server.recorded().pings;
    wait_until("pings to resume", 2 * WAIT_TIMEOUT, || server.recorded().pings >= pings + 5);
    cluster.hawser.wait_until_ready([server]);
    cluster.hawser.assert_no_resets_for(Duration::from_secs(10));
    link.assert_works();
}
