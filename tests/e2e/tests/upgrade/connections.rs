//! Connections survive upgrades.

use std::array;
use std::fs;

use hawser_e2e::{BackgroundLoad, Link, Server, on_both_drivers};
use hawser_rig::{Driver, Process, Upgradable, WAIT_TIMEOUT, wait_until};

use crate::{EdgeCaseLinks, start, while_clients_connect};

on_both_drivers!(
    busy_connections_lose_no_byte,
    stalled_copies_and_half_closed_connections_survive,
    stalled_splices_and_half_closed_connections_survive,
    clients_that_connect_meanwhile_are_all_served,
    a_reset_still_crosses_a_carried_connection,
    descriptors_are_level_after_many_upgrades,
);

fn busy_connections_lose_no_byte(driver: Driver) {
    let server = Server::start();
    let hawser = start(driver, &server, "--test-ring-entries 8 --test-buffers 2 --test-pipes 2");
    // These are more connections than one hand-over message can carry.
    let background_load = BackgroundLoad::open(hawser.address(), 300);

    for _ in 0..10 {
        assert_eq!(hawser.upgrade().number("connections"), 300);
    }

    background_load.finish();
}

fn stalled_copies_and_half_closed_connections_survive(driver: Driver) {
    assert_eq!(upgrade_with_edge_cases(driver, "--test-pipes 0"), 0, "bytes were spliced");
}

fn stalled_splices_and_half_closed_connections_survive(driver: Driver) {
    assert_ne!(upgrade_with_edge_cases(driver, ""), 0, "nothing was spliced");
}

/// Returns how many bytes the first process spliced.
fn upgrade_with_edge_cases(driver: Driver, flags: &str) -> u64 {
    let server = Server::start();
    let hawser = start(driver, &server, flags);
    let edge_cases = EdgeCaseLinks::open(&hawser);

    assert_eq!(hawser.upgrade().number("connections"), EdgeCaseLinks::COUNT);
    hawser.wait_for_event("the last line", WAIT_TIMEOUT, |event| event.is("stopped"));
    let workers = hawser.events_named("worker_stopped");
    let total = |field| workers.iter().map(|worker| worker.number(field)).sum::<u64>();
    assert!(Process::wait_for_exit(&hawser, WAIT_TIMEOUT).success());
    assert_eq!((total("buffers_lent"), total("pipes_lent")), (0, 0));
    assert_eq!(hawser.upgrade().number("connections"), EdgeCaseLinks::COUNT);

    edge_cases.assert_intact();
    total("spliced_bytes")
}

fn clients_that_connect_meanwhile_are_all_served(driver: Driver) {
    let server = Server::start();
    let hawser = start(driver, &server, "");

    while_clients_connect(&hawser, || {
        for _ in 0..20 {
            hawser.upgrade();
        }
    });
}

fn a_reset_still_crosses_a_carried_connection(driver: Driver) {
    let server = Server::start();
    let hawser = start(driver, &server, "");
    let EdgeCaseLinks { idle, stalled, client_ended, .. } = EdgeCaseLinks::open(&hawser);

    hawser.upgrade();

    for Link { client, server, .. } in [idle, stalled, client_ended] {
        client.reset();
        assert!(server.is_reset_within(WAIT_TIMEOUT));
    }
}

fn descriptors_are_level_after_many_upgrades(driver: Driver) {
    let server = Server::start();
    let hawser = start(driver, &server, "--metrics 127.0.0.1:0");
    let mut links: [_; 10] = array::from_fn(|_| Link::open(hawser.address()));
    let before = hawser.descriptors();

    for _ in 0..20 {
        hawser.upgrade();
        hawser.fail_to_upgrade_to("/bin/false".as_ref());
    }

    wait_for_descriptors(&hawser, before);
    for link in &mut links {
        link.assert_works();
    }
    let sockets = 2 * links.len();
    drop(links);
    wait_for_descriptors(&hawser, before - sockets);
}

#[track_caller]
fn wait_for_descriptors(hawser: &Upgradable, most: usize) {
    let directory = format!("/proc/{}/fd", hawser.pid());
    let count = || fs::read_dir(&directory).unwrap().count();
    wait_until(&format!("{} descriptors to fall to {most}", count()), WAIT_TIMEOUT, || {
        count() <= most
    });
}
