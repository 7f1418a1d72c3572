//! Whenever the new binary fails, the old process keeps serving and loses no connection.

use hawser_e2e::{BackgroundLoad, Server, on_both_drivers};
use hawser_rig::{Driver, Upgradable, WAIT_TIMEOUT, hawser_binary, wait_for};

use crate::{EdgeCaseLinks, start, while_clients_connect};

on_both_drivers!(
    a_binary_that_cannot_start_costs_nothing,
    a_binary_that_hangs_at_its_start_costs_nothing,
    a_bad_configuration_costs_nothing_and_is_explained,
    a_successor_that_dies_at_any_stage_costs_nothing,
    a_successor_that_talks_nonsense_at_any_stage_costs_nothing,
    a_successor_that_hangs_with_the_connections_costs_nothing,
    a_successor_that_outlives_its_wrapper_does_not_take_over_once_given_up,
    a_successor_short_of_descriptors_costs_nothing_and_is_explained,
);

const FAULTY: &str = env!("CARGO_BIN_EXE_faulty_successor");
const CROWD: u64 = 150;

/// Runs `failures` under every kind of traffic, and then an upgrade that works.
fn assert_costs_nothing(driver: Driver, failures: impl FnOnce(&Upgradable)) {
    let server = Server::start();
    let hawser = start(driver, &server, "");
    let edge_cases = EdgeCaseLinks::open(&hawser);
    let background_load = BackgroundLoad::open(hawser.address(), CROWD as usize);

    while_clients_connect(&hawser, || failures(&hawser));

    edge_cases.assert_intact();
    assert!(hawser.events_named("took_over").is_empty());
    assert!(hawser.upgrade().number("connections") >= CROWD);
    background_load.finish();
}

#[track_caller]
fn assert_fails_saying(hawser: &Upgradable, script: &str, words: &str) {
    let message = hawser.fail_to_upgrade_to(&hawser.script(script));
    assert!(message.contains(words) && message.contains("still serving"), "{message}");
}

#[track_caller]
fn assert_fault_fails_saying(hawser: &Upgradable, fault: &str, stage: &str, words: &str) {
    let earlier = hawser.events_named("fault").len();
    assert_fails_saying(hawser, &format!("exec '{FAULTY}' {fault} {stage}"), words);
    let fault =
        wait_for("the fault", WAIT_TIMEOUT, || hawser.events_named("fault").get(earlier).cloned());
    assert!(!Upgradable::is_running(fault.number("pid")), "the successor was left running");
    assert!(stage != "sent" || fault.number("descriptors") > 2 * CROWD, "{fault:?}");
}

fn a_binary_that_cannot_start_costs_nothing(driver: Driver) {
    assert_costs_nothing(driver, |hawser| {
        let message = hawser.fail_to_upgrade_to("/nonexistent/hawser".as_ref());
        assert!(message.contains("cannot run /nonexistent/hawser"), "{message}");
        assert_fails_saying(hawser, "exit 7", "exit status: 7");
        assert_fails_saying(hawser, "exit 0", "it ended");
    });
}

fn a_binary_that_hangs_at_its_start_costs_nothing(driver: Driver) {
    assert_costs_nothing(driver, |hawser| {
        assert_fails_saying(hawser, "exec sleep 600", "did not answer in time");
    });
}

fn a_bad_configuration_costs_nothing_and_is_explained(driver: Driver) {
    assert_costs_nothing(driver, |hawser| {
        hawser.configure("\nwrokers = 2");
        let message = hawser.fail_to_upgrade_to(hawser_binary());
        assert!(message.contains("config.toml:2"), "{message}");
        assert!(message.contains("did you mean workers"), "{message}");

        // The successor finds this error only after it has received the listeners.
        hawser.configure("observe = true");
        let message = hawser.fail_to_upgrade_to(hawser_binary());
        assert!(message.contains("an observer cannot take over"), "{message}");
        hawser.configure("");
    });
}

fn a_successor_that_dies_at_any_stage_costs_nothing(driver: Driver) {
    assert_costs_nothing(driver, |hawser| {
        for stage in ["port", "offered", "connections", "sent"] {
            assert_fault_fails_saying(hawser, "die", stage, "exit status: 3");
        }
    });
}

fn a_successor_that_talks_nonsense_at_any_stage_costs_nothing(driver: Driver) {
    assert_costs_nothing(driver, |hawser| {
        for stage in ["offered", "sent"] {
            assert_fault_fails_saying(hawser, "babble", stage, "does not follow");
        }
    });
}

fn a_successor_that_hangs_with_the_connections_costs_nothing(driver: Driver) {
    assert_costs_nothing(driver, |hawser| {
        for stage in ["connections", "sent"] {
            assert_fault_fails_saying(hawser, "hang", stage, "did not answer in time");
        }
    });
}

/// Killing a wrapper that does not `exec` leaves the successor alive, with every connection.
fn a_successor_that_outlives_its_wrapper_does_not_take_over_once_given_up(driver: Driver) {
    assert_costs_nothing(driver, |hawser| {
        let script = format!(r#"'{FAULTY}' mute "$HAWSER" "$@"; exit"#);
        assert_fails_saying(hawser, &script, "did not answer in time");
        let started =
            wait_for("its start", WAIT_TIMEOUT, || hawser.events_named("started").get(1).cloned());
        Upgradable::wait_for_exit_of(started.number("pid"));
    });
}

fn a_successor_short_of_descriptors_costs_nothing_and_is_explained(driver: Driver) {
    assert_costs_nothing(driver, |hawser| {
        assert_fails_saying(hawser, r#"ulimit -n 200; exec "$HAWSER" "$@""#, "too few descriptors");
    });
}
