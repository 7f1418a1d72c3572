//! The successor has another hand-over version, driver or number of workers.

use std::array;
use std::path::PathBuf;

use hawser_e2e::{BackgroundLoad, Link, Server, on_both_drivers};
use hawser_rig::{Driver, Process, Upgradable, WAIT_TIMEOUT, wait_until};

use crate::{EdgeCaseLinks, start, while_clients_connect};

on_both_drivers!(
    unequal_versions_pass_only_the_listeners_and_the_old_process_drains,
    unequal_versions_turn_no_client_away,
    the_driver_can_change,
    the_number_of_workers_can_change,
);

pub(crate) fn release_with_version(hawser: &Upgradable, version: u32) -> PathBuf {
    hawser.script(&format!(r#"HAWSER_TEST_HANDOVER_VERSION={version} exec "$HAWSER" "$@""#))
}

fn unequal_versions_pass_only_the_listeners_and_the_old_process_drains(driver: Driver) {
    let server = Server::start();
    let hawser = start(driver, &server, "");
    let edge_cases = EdgeCaseLinks::open(&hawser);

    let upgraded = hawser.upgrade_to(&release_with_version(&hawser, 99));

    assert_eq!(upgraded.number("connections"), 0);
    assert_eq!(hawser.pid(), upgraded.number("pid"));
    // This is longer than the shutdown timeout, which must not apply to the draining
    // process.
    std::thread::sleep(std::time::Duration::from_secs(6));
    let mut new: [_; 20] = array::from_fn(|_| Link::open(hawser.address()));
    wait_until("the new process to have them", WAIT_TIMEOUT, || {
        hawser.status()["connections"] == 20
    });
    assert_eq!(hawser.exit_status(), None);
    edge_cases.assert_intact();
    assert!(Process::wait_for_exit(&hawser, WAIT_TIMEOUT).success());
    for link in &mut new {
        link.assert_works();
    }
    assert_eq!(hawser.pid(), upgraded.number("pid"));
}

fn unequal_versions_turn_no_client_away(driver: Driver) {
    let server = Server::start();
    let hawser = start(driver, &server, "");

    while_clients_connect(&hawser, || {
        for version in 100..120 {
            let old = hawser.pid();
            hawser.upgrade_to(&release_with_version(&hawser, version));
            Upgradable::wait_for_exit_of(old);
        }
    });
}

fn the_driver_can_change(driver: Driver) {
    let server = Server::start();
    let hawser = start(driver, &server, "");
    let edge_cases = EdgeCaseLinks::open(&hawser);
    let background_load = BackgroundLoad::open(hawser.address(), 50);
    let other = if driver == Driver::Uring { Driver::Epoll } else { Driver::Uring };
    let swapping = hawser.script(
        r#"for word; do
            case $word in uring) word=epoll;; epoll) word=uring;; esac
            shift; set -- "$@" "$word"
        done
        exec "$HAWSER" "$@""#,
    );

    for expected in [other, driver, other] {
        assert_eq!(hawser.upgrade_to(&swapping).number("connections"), EdgeCaseLinks::COUNT + 50);
        assert_eq!(hawser.status()["driver"], expected.name());
    }

    edge_cases.assert_intact();
    background_load.finish();
}

fn the_number_of_workers_can_change(driver: Driver) {
    let server = Server::start();
    let hawser = start(driver, &server, "");
    let edge_cases = EdgeCaseLinks::open(&hawser);
    let background_load = BackgroundLoad::open(hawser.address(), 50);

    for workers in [4, 1, 3] {
        hawser.configure(&format!("workers = {workers}"));
        assert_eq!(hawser.upgrade().number("connections"), EdgeCaseLinks::COUNT + 50);
        assert_eq!(hawser.status()["workers"], workers);
    }

    edge_cases.assert_intact();
    background_load.finish();
}
