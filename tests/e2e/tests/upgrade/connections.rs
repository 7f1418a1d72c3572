//! Connections live through upgrades.

use std::fs;

use hawser_e2e::{Crowd, Link, Server, on_both_drivers};
use hawser_rig::{Driver, PATIENCE, Process, Upgradable, wait_until};

use crate::{Awkward, start, while_clients_connect};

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
    // More than one message of the hand-over holds.
    let crowd = Crowd::open(hawser.address(), 300);

    for _ in 0..10 {
        assert_eq!(hawser.upgrade().number("connections"), 300);
    }

    crowd.finish();
}

fn stalled_copies_and_half_closed_connections_survive(driver: Driver) {
    assert_eq!(carry_awkward_connections(driver, "--test-pipes 0"), 0, "bytes were spliced");
}

fn stalled_splices_and_half_closed_connections_survive(driver: Driver) {
    assert_ne!(carry_awkward_connections(driver, ""), 0, "nothing was spliced");
}

/// Returns how many bytes the first process spliced.
fn carry_awkward_connections(driver: Driver, flags: &str) -> u64 {
    let server = Server::start();
    let hawser = start(driver, &server, flags);
    let awkward = Awkward::open(&hawser);

    assert_eq!(hawser.upgrade().number("connections"), Awkward::COUNT);
    hawser.wait_for_event("the last line", PATIENCE, |event| event.is("stopped"));
    let workers = hawser.events_named("worker_stopped");
    let total = |field| workers.iter().map(|worker| worker.number(field)).sum::<u64>();
    assert!(Process::wait_for_exit(&hawser, PATIENCE).success());
    assert_eq!((total("buffers_lent"), total("pipes_lent")), (0, 0));
    assert_eq!(hawser.upgrade().number("connections"), Awkward::COUNT);

    awkward.assert_intact();
    total("spliced_bytes")
}

fn clients_that_connect_meanwhile_are_all_served(driver: Driver) {
    let server = Server::start();
    let hawser = start(driver, &server, "");

    while_clients_connect(&hawser, || (0..20).for_each(|_| drop(hawser.upgrade())));
}

fn a_reset_still_crosses_a_carried_connection(driver: Driver) {
    let server = Server::start();
    let hawser = start(driver, &server, "");
    let Awkward { idle, stalled, client_ended, .. } = Awkward::open(&hawser);

    hawser.upgrade();

    for Link { client, server, .. } in [idle, stalled, client_ended] {
        client.reset();
        assert!(server.is_reset_within(PATIENCE));
    }
}

fn descriptors_are_level_after_many_upgrades(driver: Driver) {
    let server = Server::start();
    let hawser = start(driver, &server, "--metrics 127.0.0.1:0");
    let mut links = [(); 10].map(|()| Link::open(hawser.address()));
    let before = hawser.descriptors();

    for _ in 0..20 {
        hawser.upgrade();
        hawser.fail_to_upgrade_to("/bin/false".as_ref());
    }

    wait_for_descriptors(&hawser, before);
    links.iter_mut().for_each(Link::assert_works);
    let sockets = 2 * links.len();
    drop(links);
    wait_for_descriptors(&hawser, before - sockets);
}

#[track_caller]
fn wait_for_descriptors(hawser: &Upgradable, most: usize) {
    let directory = format!("/proc/{}/fd", hawser.pid());
    let count = || fs::read_dir(&directory).unwrap().count();
    wait_until(&format!("{} descriptors to fall to {most}", count()), PATIENCE, || count() <= most);
}
