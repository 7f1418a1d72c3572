//! Faults that people have met in real clusters.

use hawser_health::judge::{Hint, State};
use hawser_sim::Condition::{
    Answering, Frozen, Healthy, LostEtcd, Partitioned, PoweredOff, ShuttingDown, SlowProbes,
};
use hawser_sim::experiments::link::{false_resets, time_to_leave};
use hawser_sim::{Clients, Link, Setup, Sim, for_seeds, millis, seconds};

use crate::support::{
    A, B, C, SEEDS, first_choice, loses_connections, reaches_state, resets_nothing_for, simulate,
    with_failover_after,
};

fn with_each_kind_of_client(test: impl Fn(&mut Sim)) {
    let spread = Clients { per_node: 3, pause: Some(millis(500)), ..Clients::IDLE };
    simulate(Setup::default(), &test);
    simulate(Setup { clients: Clients::BUSY, ..Setup::default() }, &test);
    simulate(Setup { clients: spread, spread: true, ..Setup::default() }, &test);
}

#[test]
fn a_busy_client_is_moved_in_about_a_second() {
    for (failover_after, limit) in [(seconds(1), millis(1_250)), (millis(200), millis(450))] {
        for fault in [PoweredOff, Frozen, LostEtcd] {
            let setup = Setup { clients: Clients::BUSY, ..with_failover_after(failover_after) };
            for_seeds(10, |seed| {
                let took = time_to_leave(setup, seed, fault);
                assert!(took <= limit, "{fault:?} took {took:?}");
            });
        }
    }
}

#[test]
fn an_idle_watch_on_a_server_that_lost_etcd_is_reset_within_eight_seconds() {
    simulate(Setup::default(), |sim| {
        sim.set(A, LostEtcd);
        loses_connections(sim, A, seconds(8));
    });
}

#[test]
fn a_dead_etcd_leader_is_left_without_waiting_for_the_election() {
    let clients = Clients { per_node: 3, ..Clients::BUSY };
    simulate(Setup { clients, spread: true, ..Setup::default() }, |sim| {
        assert_eq!(sim.connections(), [1, 1, 1]);
        sim.set_all(LostEtcd);
        sim.set(A, PoweredOff);
        let took = loses_connections(sim, A, millis(1_500));
        sim.run(seconds(5) - took);
        sim.set(B, Healthy);
        sim.run(seconds(1));
        sim.set(C, Healthy);
        sim.run(seconds(30));
        assert_eq!(sim.resets(), 1, "{:#?}", sim.evictions);
        sim.run_until(seconds(1), Sim::is_served);
    });
}

#[test]
fn a_probe_blackholed_in_mid_write_expires_and_restarts_by_itself() {
    simulate(Setup { servers: 1, ..Setup::default() }, |sim| {
        sim.set(A, Partitioned);
        sim.blackhole_probes(A);
        reaches_state(sim, A, State::Down, seconds(3));
        sim.run(seconds(100));
        sim.blackhole_probes(A);
        sim.set(A, Healthy);
        reaches_state(sim, A, State::Ready, seconds(13));
        resets_nothing_for(sim, seconds(10));
    });
}

#[test]
fn the_only_backend_is_kept_and_dialled_while_it_answers_probes_three_seconds_late() {
    let clients = Clients { pause: Some(millis(200)), ..Clients::IDLE };
    simulate(Setup { servers: 1, clients, ..Setup::default() }, |sim| {
        sim.set(A, SlowProbes(seconds(3)));
        for _ in 0..120 {
            resets_nothing_for(sim, seconds(1));
            assert_eq!(first_choice(sim), Some(A));
        }
        assert!(sim.take_longest_wait() < millis(100));
    });
}

#[test]
fn an_etcd_stall_on_every_server_resets_nothing_though_ours_recovers_last() {
    with_each_kind_of_client(|sim| {
        sim.set_all(LostEtcd);
        let stall = sim.between(seconds(7), seconds(30));
        sim.run(stall);
        sim.set(B, Healthy);
        sim.set(C, Healthy);
        sim.run(seconds(8));
        sim.set(A, Healthy);
        resets_nothing_for(sim, seconds(15));
    });
}

#[test]
fn an_uplink_that_drops_resets_nothing() {
    with_each_kind_of_client(|sim| {
        for outage in [sim.between(millis(100), seconds(5)), seconds(20)] {
            sim.set_uplink(false);
            sim.run(outage);
            sim.set_uplink(true);
            resets_nothing_for(sim, seconds(25));
        }
    });
}

#[test]
fn a_lossy_uplink_that_drops_resets_nothing() {
    for_seeds(500, |seed| {
        let mut sim = Sim::settled(Setup { link: Link::SATELLITE, ..Setup::default() }, seed);
        let outage = sim.between(seconds(12), seconds(25));
        sim.set_uplink(false);
        sim.run(outage);
        sim.set_uplink(true);
        resets_nothing_for(&mut sim, seconds(40));
    });
}

#[test]
fn a_pause_of_hawser_resets_nothing() {
    with_each_kind_of_client(|sim| {
        // This is the worst moment to pause: the unanswered probes will look ten seconds overdue.
        sim.set(A, Frozen);
        sim.hint(A, Hint::Disturbance);
        sim.run(millis(800));
        sim.set(A, Healthy);
        sim.pause(seconds(10));
        resets_nothing_for(sim, seconds(15));
    });
}

#[test]
fn a_slow_and_lossy_link_resets_nothing() {
    for clients in [Clients::IDLE, Clients::OCCASIONAL, Clients::BUSY] {
        let setup = Setup { link: Link::SATELLITE, clients, ..Setup::default() };
        for_seeds(4, |seed| assert_eq!(false_resets(setup, seed, seconds(3_600)), 0));
    }
}

#[test]
fn on_a_slow_and_lossy_link_a_power_off_is_left_within_fifteen_seconds() {
    for clients in [Clients::IDLE, Clients::BUSY] {
        let setup = Setup { link: Link::SATELLITE, clients, ..Setup::default() };
        for_seeds(200, |seed| {
            let took = time_to_leave(setup, seed, PoweredOff);
            assert!(took <= seconds(15), "{took:?}");
        });
    }
}

fn assert_serves_without_verdicts(break_probes: impl Fn(&mut Sim), cause: &str) {
    for_seeds(SEEDS, |seed| {
        let mut sim = Sim::new(Setup { clients: Clients::OCCASIONAL, ..Setup::default() }, seed);
        break_probes(&mut sim);
        resets_nothing_for(&mut sim, seconds(300));
        assert!(sim.take_longest_wait() < seconds(1));

        sim.set(A, Frozen);
        loses_connections(&mut sim, A, seconds(20));
        sim.run_until(seconds(1), Sim::is_served);
        assert!(matches!(&sim.warnings[..], [only] if only.contains(cause)), "{:?}", sim.warnings);
    });
}

#[test]
fn with_every_probe_rejected_traffic_flows_and_a_dead_server_is_left() {
    assert_serves_without_verdicts(|sim| sim.set_all(Answering(401)), "401");
}

#[test]
fn with_a_wrong_clock_traffic_flows_and_a_dead_server_is_left() {
    assert_serves_without_verdicts(|sim| sim.clock_is_wrong = true, "expired");
}

#[test]
fn a_connection_that_is_silent_for_hours_survives() {
    for_seeds(2, |seed| {
        let mut sim = Sim::new(Setup::default(), seed);
        resets_nothing_for(&mut sim, seconds(6 * 3_600));
        assert_eq!(sim.dials, [1, 0, 0]);
    });
}

#[test]
fn a_server_that_announces_shutdown_is_avoided_and_finishes_its_requests() {
    simulate(Setup { clients: Clients::BUSY, ..Setup::default() }, |sim| {
        sim.set(A, ShuttingDown);
        reaches_state(sim, A, State::Leaving, seconds(6));
        assert_eq!(first_choice(sim), Some(B));
        resets_nothing_for(sim, seconds(29));
        assert!(sim.take_longest_wait() < millis(100));
        loses_connections(sim, A, seconds(2));
    });
}
