//! The new process knows what the old one knew, and looks after its connections.

use std::thread;
use std::time::Duration;

use hawser_e2e::{HawserExt, Link, Probes, Server, on_both_drivers, proxy};
use hawser_rig::{Driver, PATIENCE, Upgradable, run};
use serde_json::Value;

use crate::version_and_settings::release_with_version;

on_both_drivers!(
    a_carried_connection_is_evicted_when_its_backend_fails,
    a_carried_connection_is_evicted_on_an_operators_word,
);

const FLAGS: &str = "--listen 127.0.0.1:0 --probe http --probe-path /up";

fn listing(servers: &[Server]) -> String {
    let addresses: Vec<_> = servers.iter().map(|server| server.address.to_string()).collect();
    format!("backend = {addresses:?}")
}

fn start_with_two_backends(driver: Driver, flags: &str) -> ([Server; 2], Upgradable) {
    let servers = [Server::start(), Server::start()];
    let builder = proxy(driver, [], &format!("{FLAGS} {flags}"));
    let hawser = Upgradable::start(builder, &listing(&servers));
    hawser.wait_until_ready(&servers);
    (servers, hawser)
}

/// Those on `server`, and the others.
fn open_links(hawser: &Upgradable, server: &Server) -> (Vec<Link>, Vec<Link>) {
    let links = (0..20).map(|_| Link::open(hawser.address()));
    let (on_it, others): (Vec<_>, Vec<_>) = links.partition(|link| link.backend == server.address);
    assert!(!on_it.is_empty() && !others.is_empty());
    (on_it, others)
}

#[track_caller]
fn status_of(hawser: &Upgradable, server: &Server) -> Value {
    let status = hawser.status();
    let mut backends = status["services"][0]["backends"].as_array().unwrap().iter();
    let backend = backends.find(|backend| backend["address"] == server.address.to_string());
    backend.unwrap_or_else(|| panic!("no {} in {status}", server.address)).clone()
}

fn order(hawser: &Upgradable, word: &str, server: &Server) {
    run(&mut hawser.control([word, &server.address.to_string()]));
}

fn a_carried_connection_is_evicted_when_its_backend_fails(driver: Driver) {
    let (servers, hawser) = start_with_two_backends(driver, "");
    let (mut doomed, mut spared) = open_links(&hawser, &servers[0]);
    hawser.upgrade();

    servers[0].set_path("/up", 503, "");

    let eviction = hawser.wait_for_eviction(servers[0].address);
    assert_eq!(eviction.number("connections"), doomed.len() as u64);
    doomed.iter_mut().for_each(Link::assert_reset_at_both_ends);
    spared.iter_mut().for_each(Link::assert_works);
}

fn a_carried_connection_is_evicted_on_an_operators_word(driver: Driver) {
    let (servers, hawser) = start_with_two_backends(driver, "");
    let (mut doomed, mut spared) = open_links(&hawser, &servers[0]);
    hawser.upgrade();

    order(&hawser, "evict", &servers[0]);

    doomed.iter_mut().for_each(Link::assert_reset_at_both_ends);
    spared.iter_mut().for_each(Link::assert_works);
}

#[test]
fn verdicts_survive() {
    let (servers, hawser) = start_with_two_backends(Driver::Uring, "--failover-after 20s");
    // Without connections it may be on standby, and asked for readiness only once a minute.
    let _links = open_links(&hawser, &servers[0]);
    servers[0].set_path("/up", 503, "");
    hawser.wait_for_state(servers[0].address, "not-ready", PATIENCE);
    // So the new process can learn nothing for itself.
    servers.iter().for_each(|server| server.set_probes(Probes::Hang));

    hawser.upgrade();

    assert_eq!(status_of(&hawser, &servers[0])["state"], "not-ready");
    assert_eq!(status_of(&hawser, &servers[1])["state"], "ready");
    for link in [(); 10].map(|()| Link::open(hawser.address())) {
        assert_eq!(link.backend, servers[1].address);
    }
}

#[test]
fn a_drain_survives_reloads_and_both_kinds_of_upgrade() {
    let (servers, hawser) = start_with_two_backends(Driver::Uring, "");
    let (mut kept, _others) = open_links(&hawser, &servers[0]);
    order(&hawser, "drain", &servers[0]);
    let mut assert_drained = || {
        assert_eq!(status_of(&hawser, &servers[0])["operator"], "drained");
        for link in [(); 10].map(|()| Link::open(hawser.address())) {
            assert_eq!(link.backend, servers[1].address);
        }
        kept.iter_mut().for_each(Link::assert_works);
    };

    hawser.upgrade();
    assert_drained();
    hawser.reload();
    assert_drained();
    hawser.upgrade_to(&release_with_version(&hawser, 99));
    assert_drained();

    order(&hawser, "enable", &servers[0]);
    assert_eq!(status_of(&hawser, &servers[0])["operator"], Value::Null);
}

#[test]
fn connections_to_a_backend_that_the_new_process_does_not_list_are_still_looked_after() {
    let (servers, hawser) = start_with_two_backends(Driver::Uring, "");
    let (mut doomed, mut spared) = open_links(&hawser, &servers[0]);
    // Its verdict must be older than a drain lasts.
    thread::sleep(Duration::from_secs(31));
    hawser.configure(&listing(&servers[1..]));

    hawser.upgrade();

    doomed.iter_mut().for_each(Link::assert_works);
    assert_eq!(status_of(&hawser, &servers[0])["connections"], doomed.len());
    order(&hawser, "evict", &servers[0]);
    doomed.iter_mut().for_each(Link::assert_reset_at_both_ends);
    spared.iter_mut().for_each(Link::assert_works);
}
