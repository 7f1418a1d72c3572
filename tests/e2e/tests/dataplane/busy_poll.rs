//! `--busy-poll`. When polling pays depends on timing, so its policy is tested on a virtual clock.

use hawser_e2e::{HawserExt, Link, Server, on_both_drivers, proxy};
use hawser_rig::Driver;

on_both_drivers!(light_traffic_is_never_polled_for, off_never_polls);

/// Returns how often the worker polled during `exchanges` requests and their responses.
fn polls(driver: Driver, flags: &str, exchanges: usize) -> u64 {
    let server = Server::start();
    let hawser = proxy(driver, [&server], &format!("--probe none --workers 1 {flags}")).start();
    let mut link = Link::open(hawser.address());
    for _ in 0..exchanges {
        link.client.send(100);
        link.server.receive(100);
        link.server.send(100);
        link.client.receive(100);
    }
    drop(link);
    hawser.stop_cleanly();
    hawser.events_named("worker_stopped")[0].number("busy_polls")
}

fn light_traffic_is_never_polled_for(driver: Driver) {
    assert_eq!(polls(driver, "--busy-poll auto", 40), 0);
}

fn off_never_polls(driver: Driver) {
    assert_eq!(polls(driver, "--busy-poll off", 3000), 0);
}
