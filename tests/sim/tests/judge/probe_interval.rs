//! A long `--probe-interval` saves probes while all is well, and slows nothing that a client waits for.

use hawser_health::judge::Test::{Heartbeat, Readiness};
use hawser_health::judge::{Hint, Policy, State, Tests};
use hawser_sim::Condition::{Crashed, Frozen, Healthy, LostEtcd, PoweredOff, SlowProbes, Starting};
use hawser_sim::experiments::link::false_resets;
use hawser_sim::{Clients, Link, Setup, Sim, for_seeds, millis, seconds};

use crate::support::{A, B, C, SEEDS, loses_connections, reaches_state, resets_nothing_for};

fn every_ten_seconds(clients: Clients) -> Setup {
    Setup { probe_interval: seconds(10), clients, ..Setup::default() }
}

/// Runs a test from a random point in the longest interval.
fn simulate(setup: Setup, test: impl Fn(&mut Sim)) {
    for_seeds(SEEDS, |seed| {
        let mut sim = Sim::settled(setup, seed);
        let warm_up = sim.between(seconds(0), seconds(700));
        sim.run(warm_up);
        test(&mut sim);
    });
}

fn probes(sim: &Sim, server: usize) -> u64 {
    sim.probes(server, Heartbeat) + sim.probes(server, Readiness)
}

#[test]
fn every_routine_probe_scales_with_the_interval() {
    for probe_interval in [millis(500), seconds(10)] {
        for_seeds(SEEDS, |seed| {
            let mut sim = Sim::new(Setup { probe_interval, ..Setup::default() }, seed);
            sim.run(probe_interval * 600);
            for (server, test, expected) in [
                (A, Heartbeat, 585..=617),
                (A, Readiness, 114..=128),
                (B, Heartbeat, 114..=128),
                (B, Readiness, 9..=13),
            ] {
                let count = sim.probes(server, test);
                assert!(expected.contains(&count), "{count} of {test} to server {server}");
            }
        });
    }
}

#[test]
fn a_waiting_client_leaves_within_a_second_and_a_half() {
    for fault in [PoweredOff, Frozen, LostEtcd] {
        simulate(every_ten_seconds(Clients::BUSY), |sim| {
            sim.set(A, fault);
            loses_connections(sim, A, millis(1_500));
        });
    }
}

#[test]
fn a_hint_that_is_over_the_budget_is_served_as_soon_as_by_default() {
    for (fault, limit) in [(Frozen, millis(2_300)), (LostEtcd, seconds(7))] {
        simulate(every_ten_seconds(Clients::IDLE), |sim| {
            for _ in 0..10 {
                sim.hint(A, Hint::Disturbance);
                sim.run(millis(20));
            }
            sim.set(A, fault);
            sim.hint(A, Hint::Disturbance);
            loses_connections(sim, A, limit);
        });
    }
}

#[test]
fn a_slowdown_that_has_ended_does_not_delay_a_later_failover() {
    simulate(every_ten_seconds(Clients::BUSY), |sim| {
        sim.set(A, SlowProbes(millis(200)));
        sim.hint(A, Hint::Disturbance);
        sim.run(seconds(1));
        sim.set(A, Healthy);
        sim.run(seconds(13));
        sim.set(A, LostEtcd);
        loses_connections(sim, A, millis(1_500));
    });
}

/// Proof ends after 30 s without a ready backend, so the end of an outage must be seen sooner.
#[test]
fn the_end_of_a_shared_outage_is_seen_as_soon_as_by_default() {
    for fault in [Crashed, PoweredOff, Starting, LostEtcd] {
        simulate(every_ten_seconds(Clients::OCCASIONAL), |sim| {
            sim.set_all(fault);
            sim.run(seconds(300));
            sim.set_all(Healthy);
            sim.run_until(seconds(15), |sim| {
                [A, B, C].iter().any(|&server| sim.state(server) == Some(State::Ready))
            });
        });
    }
}

#[test]
fn a_failed_standby_is_retried_seldom_unless_it_is_the_only_witness() {
    simulate(every_ten_seconds(Clients::IDLE), |sim| {
        sim.set(C, Crashed);
        sim.run(seconds(200));
        let before = probes(sim, C);
        sim.run(seconds(500));
        assert!(probes(sim, C) - before <= 12, "{} probes", probes(sim, C) - before);

        sim.set(B, Crashed);
        reaches_state(sim, B, State::Down, seconds(60));
        sim.set(C, Healthy);
        reaches_state(sim, C, State::Ready, seconds(8));
    });
}

#[test]
fn a_shared_stall_of_etcd_resets_nothing_though_the_standbys_results_are_old() {
    simulate(every_ten_seconds(Clients::BUSY), |sim| {
        sim.set_all(LostEtcd);
        let stall = sim.between(seconds(2), seconds(30));
        sim.run(stall);
        sim.set(B, Healthy);
        sim.set(C, Healthy);
        sim.run(seconds(8));
        sim.set(A, Healthy);
        resets_nothing_for(sim, seconds(60));
    });
}

#[test]
fn a_slow_and_lossy_link_resets_nothing_with_a_tenth_of_the_latency_samples() {
    for clients in [Clients::IDLE, Clients::OCCASIONAL, Clients::BUSY] {
        let setup = Setup { link: Link::SATELLITE, ..every_ten_seconds(clients) };
        for_seeds(4, |seed| assert_eq!(false_resets(setup, seed, seconds(3_600)), 0));
    }
}

/// A worker takes a flow for lost after 30 s in which its backend seems reachable.
#[test]
fn a_dead_path_under_open_connections_is_seen_within_thirty_seconds_at_any_interval() {
    for tests in [Tests::Both, Tests::Connect] {
        let policy = Policy { tests, ..Setup::default().policy };
        simulate(Setup { policy, probe_interval: seconds(60), ..Setup::default() }, |sim| {
            sim.set_uplink(false);
            sim.run_until(seconds(26), |sim| sim.state(A) != Some(State::Ready));
        });
    }
}

#[test]
fn the_tcp_probe_leaves_a_host_that_is_powered_off_within_three_and_a_half_seconds() {
    let policy = Policy { tests: Tests::Connect, ..Setup::default().policy };
    simulate(Setup { policy, ..Setup::default() }, |sim| {
        sim.set(A, PoweredOff);
        loses_connections(sim, A, millis(3_500));
    });
}
