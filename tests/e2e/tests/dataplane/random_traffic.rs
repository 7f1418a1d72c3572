//! Seeded random traffic arrives byte for byte. `TEST_SEED` replays a run.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use hawser_e2e::traffic::{Outcome, Plan, play, seeded_rng};
use hawser_e2e::{BackgroundLoad, HawserExt, Link, Server, on_both_drivers, proxy};
use hawser_rig::{
    Driver, Event, Hawser, Upgradable, WAIT_TIMEOUT, command, hawser_binary, run, wait_until,
};

on_both_drivers!(
    arrives_intact,
    arrives_intact_with_a_tiny_ring_and_few_buffers_and_pipes,
    arrives_intact_with_few_buffers_and_no_pipes,
    is_a_correct_prefix_when_evicted,
    is_a_correct_prefix_when_evicted_from_a_tiny_ring,
);

const TINY: &str = "--workers 1 --test-ring-entries 4 --test-buffers 2 --test-pipes 2";
const CLIENTS: usize = 24;

/// Defines the tests of io_uring with only the features that `--test-ring-features` names.
macro_rules! with_ring_features {
    ($($features:ident),+) => {$(
        mod $features {
            const FLAG: &str = concat!("--test-ring-features=", stringify!($features));

            #[test]
            fn arrives_intact_beside_a_stalled_reader() {
                super::arrives_intact_beside_a_stalled_reader(FLAG);
            }

            #[test]
            fn arrives_intact_across_upgrades() {
                super::arrives_intact_across_upgrades(FLAG);
            }
        }
    )+};
}

with_ring_features!(all, incremental, basic);

#[test]
fn is_a_correct_prefix_when_evicted_with_no_receive_limit() {
    run_with_evictions(Driver::Uring, &format!("{TINY} --test-ring-features incremental"));
}

#[test]
fn is_a_correct_prefix_when_evicted_with_plain_buffers() {
    run_with_evictions(Driver::Uring, &format!("{TINY} --test-ring-features basic"));
}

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

fn arrives_intact_beside_a_stalled_reader(features: &str) {
    let server = Server::start();
    let hawser =
        proxy(Driver::Uring, [&server], &format!("--probe none {TINY} {features}")).start();
    let mut stalled = stall_after_small_messages(hawser.address());
    send_in_one_batch(&hawser);

    play_random_plans(hawser.address(), 4);

    stalled.catch_up();
    drop(stalled);
    hawser.stop_cleanly();
    assert_took_rare_paths(&hawser.events_named("worker_stopped")[0]);
}

fn arrives_intact_across_upgrades(features: &str) {
    let server = Server::start();
    let flags = format!("--listen 127.0.0.1:0 --probe none {TINY} {features}");
    let hawser = Upgradable::start(proxy(Driver::Uring, [&server], &flags), "");
    let mut stalled = stall_after_small_messages(hawser.address());
    send_in_one_batch(&hawser);
    let background_load = BackgroundLoad::open(hawser.address(), 50);

    for _ in 0..5 {
        hawser.upgrade();
    }

    background_load.finish();
    stalled.catch_up();
    stalled.assert_works();
    let is_totals = |event: &Event| event.is("worker_stopped");
    assert_took_rare_paths(&hawser.wait_for_event("a worker's totals", WAIT_TIMEOUT, is_totals));
}

/// The small messages earn a multishot receive. With `TINY`, its buffers are too small to show a
/// bulk transfer, so it is still in use when the client's socket fills.
fn stall_after_small_messages(proxy: SocketAddr) -> Link {
    let mut link = Link::open_narrow(proxy);
    for _ in 0..10 {
        link.server.send(100);
        link.client.receive(100);
    }
    link.server.send_until_stalled();
    link
}

fn send_in_one_batch(hawser: &Hawser) {
    let mut links: Vec<Link> = (0..4).map(|_| Link::open(hawser.address())).collect();
    hawser.freeze();
    for link in &mut links {
        link.client.send(100);
    }
    hawser.thaw();
    for link in &mut links {
        link.catch_up();
    }
}

#[track_caller]
fn assert_took_rare_paths(worker_stopped: &Event) {
    for counter in ["multishot_receives", "buffer_shortages", "batched_sends", "short_sends"] {
        assert!(worker_stopped.number(counter) > 0, "no {counter}: {worker_stopped:?}");
    }
}

fn run_undisturbed(driver: Driver, flags: &str) {
    let servers = [Server::start(), Server::start()];
    let hawser = proxy(driver, &servers, &format!("--probe none {flags}")).start();
    let descriptors = hawser.descriptors();

    play_random_plans(hawser.address(), 12);

    hawser.wait_for_descriptors(descriptors);
    hawser.stop_cleanly();
}

fn play_random_plans(proxy: SocketAddr, plans_per_client: usize) {
    let mut rng = seeded_rng();
    thread::scope(|scope| {
        for _ in 0..CLIENTS {
            let mut rng = rng.fork();
            scope.spawn(move || {
                for _ in 0..plans_per_client {
                    let plan = Plan::random(&mut rng);
                    let outcome = play(Link::open(proxy), plan, &AtomicBool::new(false));
                    assert_eq!(outcome.unwrap(), Outcome::AsPlanned, "{plan:?}");
                }
            });
        }
    });
}

/// Two of three backends are evicted in turn during long transfers. Meanwhile, short connections keep
/// reusing the slots, buffers and pipes of the evicted ones. An operator evicts them, because this load
/// can make every server's probes late, and hawser then rightly evicts none.
fn run_with_evictions(driver: Driver, flags: &str) {
    let mut rng = seeded_rng();
    let servers = [Server::start(), Server::start(), Server::start()];
    let hawser = proxy(driver, &servers, &format!("--probe none {flags}")).start();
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
            let player =
                scope.spawn(move || assert_eq!(play(link, plan, finish).unwrap(), expected));
            if expected == Outcome::Cut {
                evicted.push(player);
            }
        }
        for _ in 0..4 {
            let rng = rng.fork();
            scope.spawn(move || churn(address, survivor, rng, finish));
        }
        let control = &hawser.events_named("control")[0];
        for victim in &servers[..2] {
            // This is how long the traffic runs before each eviction.
            thread::sleep(Duration::from_secs(2));
            let mut evict = command(hawser_binary());
            evict.args(["evict", &victim.address.to_string(), "--control", control.text("socket")]);
            let reply = run(&mut evict);
            assert!(!reply.contains("with 0 connections"), "{reply}");
        }
        wait_until("the resets", WAIT_TIMEOUT, || {
            evicted.iter().all(|player| player.is_finished())
        });
    });

    hawser.wait_for_descriptors(descriptors);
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
