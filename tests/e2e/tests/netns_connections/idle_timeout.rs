//! `--idle-timeout`. A test can only be late, so these check that no reset comes early.

use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::{HawserExt, Link, Server, on_both_drivers, proxy};
use hawser_rig::{Driver, Upgradable, WAIT_TIMEOUT, wait_until};

use crate::common::metrics::{http_get, sum_series};
use crate::{config, open_connections, roll_back};

on_both_drivers!(
    only_a_connection_that_carries_nothing_is_reset,
    a_reload_applies_the_timeout_to_open_connections_and_an_upgrade_keeps_their_idle_time,
);

const TIMEOUT: Duration = Duration::from_secs(3);
const STEP: Duration = Duration::from_millis(50);

fn only_a_connection_that_carries_nothing_is_reset(driver: Driver) {
    let server = Server::start();
    let flags = "--probe none --idle-timeout 3s --metrics 127.0.0.1:0";
    let hawser = proxy(driver, [&server], flags).start();
    let opened_at = Instant::now();
    let open = || Link::open_narrow(hawser.address());
    let [mut silent, half_closed, mut stalled] = [open(), open(), open()];
    let [mut upload, mut download, mut slow_reader] = [open(), open(), open()];
    half_closed.client.half_close();
    stalled.server.send_what_fits(64 << 20);

    let mut first_reset_at = None;
    // The loop goes on for a second timeout, so that each busy connection is examined again.
    while first_reset_at.is_none_or(|at: Instant| at.elapsed() < TIMEOUT) {
        assert!(opened_at.elapsed() < WAIT_TIMEOUT, "the silent connection was not reset");
        upload.client.send(1);
        upload.server.receive(1);
        download.server.send(1);
        download.client.receive(1);
        slow_reader.server.send_what_fits(1 << 20);
        slow_reader.client.receive(4096);
        if first_reset_at.is_none() && silent.client.is_reset_within(Duration::ZERO) {
            first_reset_at = Some(Instant::now());
        }
        thread::sleep(STEP);
    }

    assert!(first_reset_at.unwrap() >= opened_at + TIMEOUT);
    for link in [&upload, &download, &slow_reader] {
        assert!(!link.client.is_reset_within(Duration::ZERO));
    }
    let idle_resets = r#"hawser_resets_total{service="default",cause="idle"}"#;
    assert!(sum_series(&http_get(&hawser, "/metrics").1, idle_resets) >= Some(1.0));
    silent.assert_reset_at_both_ends();
    assert!(half_closed.client.is_reset_within(WAIT_TIMEOUT));
    assert!(stalled.client.is_reset_within(WAIT_TIMEOUT));
    hawser.stop_cleanly();
}

fn a_reload_applies_the_timeout_to_open_connections_and_an_upgrade_keeps_their_idle_time(
    driver: Driver,
) {
    let server = Server::start();
    let with_timeout = |time: &str| config(server.address, &format!("idle-timeout = '{time}'"));
    let hawser = Upgradable::start(proxy(driver, [], ""), &with_timeout("off"));
    let mut links: Vec<_> = (0..200).map(|_| Link::open(hawser.address())).collect();
    let least_idle = || {
        let connections = open_connections(&hawser);
        assert_eq!(connections.len(), 200);
        connections.iter().map(|open| open["idle_seconds"].as_f64().unwrap()).fold(1e9, f64::min)
    };
    wait_until("the connections to be idle", WAIT_TIMEOUT, || least_idle() > 2.0);

    hawser.configure(&with_timeout("1h"));
    roll_back(&hawser);
    hawser.upgrade();
    assert!(least_idle() > 2.0);

    hawser.configure(&with_timeout("2s"));
    hawser.reload();
    for link in &mut links {
        link.assert_reset_at_both_ends();
    }

    hawser.configure(&with_timeout("off"));
    hawser.reload();
    let mut link = Link::open(hawser.address());
    assert!(!link.client.is_reset_within(TIMEOUT));
    link.assert_works();
}
