//! Backends that are given by name.

use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::{DnsFault, Ending, HawserExt, NameServer, Server, Session, proxy};
use hawser_rig::Driver::Uring;
use hawser_rig::{Hawser, WAIT_TIMEOUT, wait_until};

use crate::{LONG_TIMEOUT, Node, address, on_a_node, wait_for_named, wait_for_traffic_to_reach};

const NAME: &str = "api.cluster.test";

fn start_with_name(node: &Node, flags: &str) -> Hawser {
    let builder = proxy(Uring, [], flags).args(["--probe", "http"]);
    builder.backends([format!("{NAME}:6443")]).launcher(NameServer::client(&node.host)).start()
}

fn servers() -> [Server; 2] {
    [1, 2].map(|number| Server::start_at(address(number)))
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_name_is_followed_at_the_pace_of_its_ttl_and_the_old_address_drains() {
    const TTL_SECONDS: u32 = 12;
    on_a_node(|node| {
        let dns = NameServer::start();
        let [old, new] = servers();
        let began = Instant::now();
        dns.set(NAME, &[old.address.ip()], TTL_SECONDS);
        let hawser = start_with_name(node, "");
        hawser.wait_until_ready([&old]);
        let mut session = Session::open(hawser.address());

        dns.set(NAME, &[new.address.ip()], TTL_SECONDS);
        let lookups = dns.lookups();
        wait_until("the next lookup", WAIT_TIMEOUT, || dns.lookups() > lookups);
        assert!(began.elapsed().as_secs() >= u64::from(TTL_SECONDS) - 1, "{:?}", began.elapsed());

        wait_for_traffic_to_reach(&hawser, new.address);
        session.assert_works();
        assert_eq!(session.ending_within(LONG_TIMEOUT), Some(Ending::Reset));
        // The bound allows for queries that are resent on a busy machine, but not for one lookup
        // per probe, which would be one a second.
        assert!(dns.lookups() as u64 <= began.elapsed().as_secs() / 4, "{}", dns.lookups());
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_name_stands_for_all_its_addresses_except_our_own() {
    on_a_node(|node| {
        let dns = NameServer::start();
        let [mut a, b] = servers();
        dns.set(NAME, &[[127, 0, 0, 1].into(), a.address.ip(), b.address.ip()], 300);
        let hawser = start_with_name(node, "--listen 127.0.0.1:6443");
        hawser.wait_until_ready([&a, &b]);

        a.kill();

        assert_eq!(Session::open(hawser.address()).backend, b.address);
        assert_eq!(hawser.stop_cleanly().connections_by_worker.iter().sum::<u64>(), 1);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn the_last_answer_is_kept_while_dns_fails() {
    let faults = [DnsFault::Silence, DnsFault::ServerFailure, DnsFault::NoSuchName];
    thread::scope(|scope| {
        for fault in faults {
            scope.spawn(move || on_a_node(|node| assert_survives_dns_fault(node, fault)));
        }
    });
}

fn assert_survives_dns_fault(node: &Node, fault: DnsFault) {
    let dns = NameServer::start();
    let [old, new] = servers();
    dns.set(NAME, &[old.address.ip()], 1);
    let hawser = start_with_name(node, "");
    hawser.wait_until_ready([&old]);

    dns.set_fault(Some(fault));
    assert_eq!(wait_for_named(&hawser, "dns_failed").text("name"), NAME);
    thread::sleep(Duration::from_secs(8));

    assert_eq!(Session::open(hawser.address()).backend, old.address);
    assert!(hawser.events_named("state").iter().all(|event| event.text("state") != "leaving"));
    assert_eq!(hawser.events_named("dns_failed").len(), 1, "{fault:?}");

    dns.set(NAME, &[new.address.ip()], 1);
    dns.set_fault(None);
    wait_for_traffic_to_reach(&hawser, new.address);
}
