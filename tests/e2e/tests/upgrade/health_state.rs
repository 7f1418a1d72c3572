//! The successor inherits health verdicts and admin states, and can evict inherited connections.

use std::array;
use std::thread;
use std::time::Duration;

use hawser_e2e::{HawserExt, Link, Probes, Server, on_both_drivers, proxy};
use hawser_rig::{Driver, Upgradable, WAIT_TIMEOUT, run};
use serde_json::Value;

use crate::version_and_settings::release_with_version;

on_both_drivers!(
    a_carried_connection_is_evicted_when_its_backend_fails,
    a_carried_connection_is_evicted_by_the_evict_command,
);

const FLAGS: &str = "--listen 127.0.0.1:0 --probe http --probe-path /up";

fn backend_setting(servers: &[Server]) -> String {
    let addresses: Vec<_> = servers.iter().map(|server| server.address.to_string()).collect();
    format!("backend = {addresses:?}")
}

fn start_with_two_backends(driver: Driver, flags: &str) -> ([Server; 2], Upgradable) {
    let servers = [Server::start(), Server::start()];
    let builder = proxy(driver, [], &format!("{FLAGS} {flags}"));
    let hawser = Upgradable::start(builder, &backend_setting(&servers));
    hawser.wait_until_ready(&servers);
    (servers, hawser)
}

/// Opens links, and returns those on `server` and those on other backends.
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

fn admin_command(hawser: &Upgradable, subcommand: &str, server: &Server) {
    run(&mut hawser.control([subcommand, &server.address.to_string()]));
}

fn a_carried_connection_is_evicted_when_its_backend_fails(driver: Driver) {
    let (servers, hawser) = start_with_two_backends(driver, "");
    let (mut evicted, mut kept) = open_links(&hawser, &servers[0]);
    hawser.upgrade();

    servers[0].set_path("/up", 503, "");

    let eviction = hawser.wait_for_eviction(servers[0].address);
    assert_eq!(eviction.number("connections"), evicted.len() as u64);
    for link in &mut evicted {
        link.assert_reset_at_both_ends();
    }
    for link in &mut kept {
        link.assert_works();
    }
}

fn a_carried_connection_is_evicted_by_the_evict_command(driver: Driver) {
    let (servers, hawser) = start_with_two_backends(driver, "");
    let (mut evicted, mut kept) = open_links(&hawser, &servers[0]);
    hawser.upgrade();

    admin_command(&hawser, "evict", &servers[0]);

    for link in &mut evicted {
        link.assert_reset_at_both_ends();
    }
    for link in &mut kept {
        link.assert_works();
    }
}

#[test]
fn verdicts_survive() {
    let (servers, hawser) = start_with_two_backends(Driver::Uring, "--failover-after 20s");
    // Without connections the server may be a standby, whose readiness is probed only once a
    // minute.
    let _links = open_links(&hawser, &servers[0]);
    servers[0].set_path("/up", 503, "");
    hawser.wait_for_state(servers[0].address, "not-ready", WAIT_TIMEOUT);
    // The probes hang, so the successor can know the states only from the hand-over.
    for server in &servers {
        server.set_probes(Probes::Hang);
    }

    hawser.upgrade();

    assert_eq!(status_of(&hawser, &servers[0])["state"], "not-ready");
    assert_eq!(status_of(&hawser, &servers[1])["state"], "ready");
    let links: [_; 10] = array::from_fn(|_| Link::open(hawser.address()));
    for link in links {
        assert_eq!(link.backend, servers[1].address);
    }
}

#[test]
fn a_drain_survives_reloads_and_both_kinds_of_upgrade() {
    let (servers, hawser) = start_with_two_backends(Driver::Uring, "");
    let (mut kept, _others) = open_links(&hawser, &servers[0]);
    admin_command(&hawser, "drain", &servers[0]);
    let mut assert_drained = || {
        assert_eq!(status_of(&hawser, &servers[0])["operator"], "drained");
        let links: [_; 10] = array::from_fn(|_| Link::open(hawser.address()));
        for link in links {
            assert_eq!(link.backend, servers[1].address);
        }
        for link in &mut kept {
            link.assert_works();
        }
    };

    hawser.upgrade();
    assert_drained();
    hawser.reload();
    assert_drained();
    hawser.upgrade_to(&release_with_version(&hawser, 99));
    assert_drained();

    admin_command(&hawser, "enable", &servers[0]);
    assert_eq!(status_of(&hawser, &servers[0])["operator"], Value::Null);
}

#[test]
fn connections_to_a_backend_that_the_new_process_does_not_list_are_still_looked_after() {
    let (servers, hawser) = start_with_two_backends(Driver::Uring, "");
    let (mut evicted, mut kept) = open_links(&hawser, &servers[0]);
    // The backend's verdict must be older than the 30 s that a drain lasts.
    thread::sleep(Duration::from_secs(31));
    hawser.configure(&backend_setting(&servers[1..]));

    hawser.upgrade();

    for link in &mut evicted {
        link.assert_works();
    }
    assert_eq!(status_of(&hawser, &servers[0])["connections"], evicted.len());
    admin_command(&hawser, "evict", &servers[0]);
    for link in &mut evicted {
        link.assert_reset_at_both_ends();
    }
    for link in &mut kept {
        link.assert_works();
    }
}
