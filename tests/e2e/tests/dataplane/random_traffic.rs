//! Seeded random traffic arrives byte for byte. `TEST_SEED` replays a run.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use fastrand::Rng;
use hawser_e2e::traffic::{Outcome, Plan, play, seeded_rng};
use hawser_e2e::{HawserExt, Link, Server, on_both_drivers, proxy};
use hawser_rig::{Driver, WAIT_TIMEOUT, wait_until};

on_both_drivers!(
    arrives_intact,
    arrives_intact_with_a_tiny_ring_and_few_buffers_and_pipes,
    arrives_intact_with_few_buffers_and_no_pipes,
    is_a_correct_prefix_when_evicted,
    is_a_correct_prefix_when_evicted_from_a_tiny_ring,
);

const TINY: &str = "--workers 1 --test-ring-entries 4 --test-buffers 2 --test-pipes 2";
const CLIENTS: usize = 24;

fn arrives_intact(driver: Driver) {
    run_undisturbed(driver, "--workers 2");
}

fn arrives_intact_with_a_tiny_ring_and_few_buffers_and_pipes(driver: Driver) {
    run_undisturbed(driver, TINY);
}

fn arrives_intact_with_few_buffers_and_no_pipes(driver: Driver) {
    run_undisturbed(driver, "--workers 2 --test-buffers 4 --test-pipes 0");
}

fn is_a_correct_prefix_when_evicted(driver: Driver) {
    run_with_evictions(driver, "--workers 2");
}

fn is_a_correct_prefix_when_evicted_from_a_tiny_ring(driver: Driver) {
    run_with_evictions(driver, TINY);
}

fn run_undisturbed(driver: Driver, flags: &str) {
    let mut rng = seeded_rng();
    let servers = [Server::start(), Server::start()];
    let hawser = proxy(driver, &servers, &format!("--probe none {flags}")).start();
    let address = hawser.address();
    let descriptors = hawser.descriptors();

    thread::scope(|scope| {
        for _ in 0..CLIENTS {
            let mut rng = rng.fork();
            scope.spawn(move || {
                for _ in 0..12 {
                    let plan = Plan::random(&mut rng);
                    let outcome = play(Link::open(address), plan, &AtomicBool::new(false));
                    assert_eq!(outcome.unwrap(), Outcome::AsPlanned, "{plan:?}");
                }
            });
        }
    });

    hawser.wait_for_descriptors(descriptors);
    hawser.stop_cleanly();
}

/// Two of three backends fail in turn during long transfers. Meanwhile, short connections keep
/// reusing the slots, buffers and pipes of the evicted ones.
fn run_with_evictions(driver: Driver, flags: &str) {
    let mut rng = seeded_rng();
    let servers = [Server::start(), Server::start(), Server::start()];
    let hawser = proxy(driver, &servers, &format!("--probe http --probe-path /up {flags}")).start();
    hawser.wait_until_ready(&servers);
    let address = hawser.address();
    let descriptors = hawser.descriptors();
    let survivor = servers[2].address;
    let finish = &AtomicBool::new(false);

    thread::scope(|scope| {
        let _finish = SetOnDrop(finish);
        let mut evicted = Vec::new();
        for link in (0..CLIENTS).map(|_| Link::open(address)) {
            let plan = Plan::open_ended(&mut rng);
            let expected = if link.backend == survivor { Outcome::AsPlanned } else { Outcome::Cut };
            let run = scope.spawn(move || assert_eq!(play(link, plan, finish).unwrap(), expected));
            if expected == Outcome::Cut {
                evicted.push(run);
            }
        }
        for _ in 0..4 {
            let rng = rng.fork();
            scope.spawn(move || churn(address, survivor, rng, finish));
        }
        for victim in &servers[..2] {
            victim.set_path("/up", 503, "");
            assert!(hawser.wait_for_eviction(victim.address).number("connections") > 0);
        }
        wait_until("the resets", WAIT_TIMEOUT, || evicted.iter().all(|run| run.is_finished()));
    });

    // Probes may hold a few more connections to a failed backend than they did at the start.
    hawser.wait_for_descriptors(descriptors + servers.len());
    hawser.stop_cleanly();
}

fn churn(proxy: SocketAddr, survivor: SocketAddr, mut rng: Rng, finish: &AtomicBool) {
    while !finish.load(Ordering::Relaxed) {
        // An eviction may reset a connection before it has sent its link number.
        let Ok(link) = Link::try_open(proxy) else { continue };
        let backend = link.backend;
        let plan = Plan::random(&mut rng);
        let outcome = play(link, plan, finish).unwrap();
        assert!(outcome == Outcome::AsPlanned || backend != survivor, "{plan:?}");
    }
}

/// Stops the traffic even if the test panics, because the thread scope waits for its threads.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
