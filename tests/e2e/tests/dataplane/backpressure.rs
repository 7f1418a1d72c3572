//! A slow reader slows only its own connection.

use std::thread;
use std::time::Duration;

use hawser_e2e::{Ending, HawserExt, Link, Server, on_both_drivers, proxy};
use hawser_rig::{Driver, Hawser, WAIT_TIMEOUT, wait_until};

on_both_drivers!(
    five_hundred_stalled_readers_do_not_delay_the_others,
    stalled_readers_do_not_starve_a_small_pool,
    stalled_readers_that_have_half_closed_cost_no_cpu,
);

fn five_hundred_stalled_readers_do_not_delay_the_others(driver: Driver) {
    others_are_served_beside_stalled_readers(driver, 500, "");
}

fn stalled_readers_do_not_starve_a_small_pool(driver: Driver) {
    let flags = "--test-ring-entries 8 --test-buffers 2 --test-pipes 2";
    others_are_served_beside_stalled_readers(driver, 64, flags);
}

fn others_are_served_beside_stalled_readers(driver: Driver, count: usize, flags: &str) {
    let server = Server::start();
    let hawser = proxy(driver, [&server], &format!("--probe none --workers 1 {flags}")).start();
    let descriptors = hawser.descriptors();
    let mut stalled: Vec<_> = (0..count).map(|_| Link::open_narrow(hawser.address())).collect();
    wait_until("every writer to block", 2 * WAIT_TIMEOUT, || {
        thread::sleep(Duration::from_millis(200));
        stalled.iter_mut().map(|link| link.server.send_what_fits(1 << 20)).sum::<usize>() == 0
    });

    let mut other = Link::open(hawser.address());
    for _ in 0..200 {
        other.assert_works();
    }
    other.server.transfer(&mut other.client, 16 << 20);
    drop(other);

    // Half of the readers resume and must have lost nothing. The rest close, leaving bytes in the
    // proxy's pipes.
    for mut link in stalled.into_iter().step_by(2) {
        link.client.receive(link.server.sent.position());
        link.assert_works();
    }
    let mut after = Link::open(hawser.address());
    after.server.transfer(&mut after.client, 4 << 20);
    drop(after);
    hawser.wait_for_descriptors(descriptors);
    hawser.stop_cleanly();
}

/// A socket that is shut down in both directions always polls as ready, even while its data cannot
/// be forwarded.
fn stalled_readers_that_have_half_closed_cost_no_cpu(driver: Driver) {
    let server = Server::start();
    let hawser = proxy(driver, [&server], "--probe none").start();
    // Depending on `step`, the server's FIN reaches the client, reaches only the proxy, or stays
    // queued at the server.
    let stall = |step: usize| {
        let mut link = Link::open_narrow(hawser.address());
        link.client.half_close();
        assert_eq!(link.server.read_to_end(), Ending::Fin);
        for _ in 0..step {
            link.server.send_what_fits(48 << 10);
            thread::sleep(Duration::from_millis(2));
        }
        link.server.half_close();
        link
    };
    let links: Vec<Link> = (0..24).map(stall).collect();

    assert_idle(&hawser);
    for Link { mut client, server, .. } in links {
        assert_eq!(client.read_to_end(), Ending::Fin);
        assert_eq!(client.received.position(), server.sent.position());
    }
}

#[track_caller]
fn assert_idle(hawser: &Hawser) {
    let before = hawser.cpu_time();
    thread::sleep(Duration::from_secs(3));
    let used = hawser.cpu_time() - before;
    assert!(used < Duration::from_millis(100), "used {used:?} of CPU in 3 s");
}
