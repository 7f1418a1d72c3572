//! When a failing backend is evicted (rule 2 of `docs/health.md`).

use hawser_health::judge::{Hint, State};
use hawser_sim::Condition::{Frozen, Healthy, IgnoresPings, PoweredOff};
use hawser_sim::{Clients, Setup, Sim, for_seeds, millis, seconds};

use crate::support::{
    A, C, SEEDS, fail_now, loses_connections, resets_nothing_for, simulate, with_failover_after,
};

#[test]
fn the_fail_timer_starts_with_the_first_unanswered_probe() {
    for failover_after in [millis(200), seconds(1), seconds(5)] {
        simulate(with_failover_after(failover_after), |sim| {
            fail_now(sim, A, PoweredOff);
            let took = loses_connections(sim, A, failover_after + millis(20));
            assert!(took >= failover_after - millis(10), "{took:?}");
        });
    }
}

#[test]
fn connections_are_held_until_there_is_a_witness() {
    simulate(Setup::default(), |sim| {
        // B and C passed their last probes, which is not enough.
        sim.set_all(Frozen);
        resets_nothing_for(sim, seconds(120));
        sim.set(C, Healthy);
        loses_connections(sim, A, seconds(17));
        sim.run_until(seconds(1), |sim| sim.connections()[C] == 1);
    });
}

#[test]
fn a_hold_is_reported_once_however_often_clients_dial() {
    for_seeds(SEEDS, |seed| {
        let mut sim = Sim::new(Setup { servers: 1, ..Setup::default() }, seed);
        sim.set(A, PoweredOff);
        sim.run(seconds(120));
        assert_eq!(sim.holds, 1);
    });
}

#[test]
fn one_lost_stream_is_not_a_lost_server() {
    simulate(Setup::default(), |sim| {
        sim.blackhole_probes(A);
        resets_nothing_for(sim, seconds(30));
        assert_eq!(sim.state(A), Some(State::Ready));
    });
}

#[test]
fn an_answer_to_readiness_clears_a_heartbeat_failure() {
    simulate(Setup::default(), |sim| {
        fail_now(sim, A, IgnoresPings);
        sim.run(millis(200));
        sim.hint(A, Hint::Disturbance);
        resets_nothing_for(sim, millis(950));
        loses_connections(sim, A, seconds(2));
    });
}

#[test]
fn bytes_to_a_client_clear_a_heartbeat_failure() {
    simulate(Setup { clients: Clients::BUSY, ..Setup::default() }, |sim| {
        sim.set(A, IgnoresPings);
        resets_nothing_for(sim, seconds(20));
    });
}

#[test]
fn an_evicted_backend_stays_down_until_it_answers() {
    simulate(Setup::default(), |sim| {
        sim.changes.clear();
        sim.set(A, PoweredOff);
        sim.run(seconds(90));
        assert!(sim.changes.is_sorted() && sim.state(A) == Some(State::Down), "{:?}", sim.changes);
    });
}
