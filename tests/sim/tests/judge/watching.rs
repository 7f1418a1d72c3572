//! A client that only watches. Its hint is that its steady traffic stops.

use hawser_health::judge::Test::Readiness;
use hawser_sim::Condition::{Firewalled, Frozen, Healthy, LostEtcd, PoweredOff};
use hawser_sim::experiments::link::time_to_leave;
use hawser_sim::{Clients, Setup, Sim, Stream, for_seeds, millis, seconds};

use crate::support::{A, SEEDS, loses_connections, resets_nothing_for, simulate};

fn with_an_event_every(gap_millis: u64) -> Setup {
    let clients = Clients { stream: Stream::Watch(millis(gap_millis)), ..Clients::IDLE };
    Setup { clients, ..Setup::default() }
}

fn readiness_probes_in_ten_minutes(sim: &mut Sim) -> u64 {
    let before = sim.probes(A, Readiness);
    resets_nothing_for(sim, seconds(600));
    sim.probes(A, Readiness) - before
}

#[test]
fn a_busy_watch_leaves_a_bad_server_in_a_second_and_a_half() {
    for fault in [PoweredOff, Frozen, LostEtcd] {
        for_seeds(SEEDS, |seed| {
            let took = time_to_leave(with_an_event_every(20), seed, fault);
            assert!(took <= millis(1_500), "{fault:?} took {took:?}");
        });
    }
}

#[test]
fn a_busy_watch_leaves_as_soon_when_heartbeats_are_ten_seconds_apart() {
    let setup = Setup { probe_interval: seconds(10), ..with_an_event_every(20) };
    for fault in [Firewalled, Frozen, LostEtcd] {
        for_seeds(SEEDS, |seed| {
            let took = time_to_leave(setup, seed, fault);
            assert!(took <= millis(1_500), "{fault:?} took {took:?}");
        });
    }
}

#[test]
fn a_watch_with_a_few_events_a_second_leaves_within_two_seconds() {
    for gap in [200, 400] {
        for_seeds(SEEDS, |seed| {
            let took = time_to_leave(with_an_event_every(gap), seed, LostEtcd);
            assert!(took <= seconds(2), "{took:?} with an event every {gap} ms");
        });
    }
}

#[test]
fn traffic_that_goes_on_or_is_sparse_costs_next_to_no_probes() {
    for gap in [20, 200, 400, 2_000, 10_000] {
        for_seeds(3, |seed| {
            let mut sim = Sim::settled(with_an_event_every(gap), seed);
            let probes = readiness_probes_in_ten_minutes(&mut sim);
            assert!(probes <= 126, "{probes} with an event every {gap} ms");
        });
    }
}

#[test]
fn traffic_that_keeps_stopping_stays_within_the_budget() {
    for_seeds(3, |seed| {
        let clients = Clients { pause: Some(millis(600)), ..Clients::IDLE };
        let mut sim = Sim::settled(Setup { clients, ..Setup::default() }, seed);
        let probes = readiness_probes_in_ten_minutes(&mut sim);
        assert!(probes <= 240, "{probes}");

        // Enough of the budget is left for the client's wait.
        sim.set(A, LostEtcd);
        loses_connections(&mut sim, A, millis(900 + 1_250));
    });
}

#[test]
fn watches_that_stop_on_every_server_reset_nothing() {
    simulate(with_an_event_every(20), |sim| {
        sim.set_all(LostEtcd);
        let stall = sim.between(millis(300), seconds(20));
        sim.run(stall);
        sim.set_all(Healthy);
        resets_nothing_for(sim, seconds(30));
    });
}
