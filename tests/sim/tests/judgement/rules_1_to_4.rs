//! When to divert and when to reset. The numbers are those of `docs/health.md`.

use hawser_health::judge::{Hint, State};
use hawser_sim::Condition::*;
use hawser_sim::experiments::link::time_to_leave;
use hawser_sim::{Clients, Link, Setup, Sim, for_seeds, millis, seconds};

use crate::*;

/// The fault begins with a probe, so the clock starts now.
fn fail_now(sim: &mut Sim, server: usize, fault: hawser_sim::Condition) {
    sim.set(server, fault);
    sim.hint(server, Hint::Disturbance);
}

#[test]
fn rule_1_a_suspect_backend_loses_new_connections_and_keeps_old_ones() {
    simulate(Setup::default(), |sim| {
        fail_now(sim, A, Frozen);
        sim.run(millis(400));
        assert_eq!((sim.state(A), choice(sim)), (Some(State::Suspect), Some(B)));
        sim.set(A, Healthy);
        resets_nothing_for(sim, seconds(5));
        assert_eq!(choice(sim), Some(A));
    });
}

#[test]
fn rule_1_diverting_does_not_wait_for_a_long_failover_time() {
    simulate(with_failover_after(seconds(600)), |sim| {
        sim.set(A, Frozen);
        sim.run_until(seconds(5), |sim| choice(sim) == Some(B));
        resets_nothing_for(sim, seconds(590));
        leaves(sim, A, seconds(15));
    });
}

#[test]
fn rule_2_the_clock_starts_with_the_first_unanswered_probe() {
    for failover_after in [millis(200), seconds(1), seconds(5)] {
        simulate(with_failover_after(failover_after), |sim| {
            fail_now(sim, A, PoweredOff);
            let took = leaves(sim, A, failover_after + millis(20));
            assert!(took >= failover_after - millis(10), "{took:?}");
        });
    }
}

#[test]
fn rule_2_connections_are_held_until_there_is_a_witness() {
    simulate(Setup::default(), |sim| {
        // B and C passed their last probes, which is not enough.
        sim.set_all(Frozen);
        resets_nothing_for(sim, seconds(120));
        sim.set(C, Healthy);
        leaves(sim, A, seconds(17));
        sim.run_until(seconds(1), |sim| sim.connections()[C] == 1);
    });
}

#[test]
fn rule_2_a_hold_is_reported_once_however_often_clients_dial() {
    for_seeds(SEEDS, |seed| {
        let mut sim = Sim::new(Setup { servers: 1, ..Setup::default() }, seed);
        sim.set(A, PoweredOff);
        sim.run(seconds(120));
        assert_eq!(sim.holds, 1);
    });
}

#[test]
fn rule_2_one_lost_stream_is_not_a_lost_server() {
    simulate(Setup::default(), |sim| {
        sim.blackhole_probes(A);
        resets_nothing_for(sim, seconds(30));
        assert_eq!(sim.state(A), Some(State::Ready));
    });
}

#[test]
fn rule_2_an_answer_to_readiness_clears_a_heartbeat_failure() {
    simulate(Setup::default(), |sim| {
        fail_now(sim, A, DeafToPings);
        sim.run(millis(200));
        sim.hint(A, Hint::Disturbance);
        resets_nothing_for(sim, millis(950));
        leaves(sim, A, seconds(2));
    });
}

#[test]
fn rule_2_bytes_to_a_client_clear_a_heartbeat_failure() {
    simulate(Setup { clients: Clients::BUSY, ..Setup::default() }, |sim| {
        sim.set(A, DeafToPings);
        resets_nothing_for(sim, seconds(20));
    });
}

#[test]
fn rule_2_an_evicted_backend_stays_down_until_it_answers() {
    simulate(Setup::default(), |sim| {
        sim.changes.clear();
        sim.set(A, PoweredOff);
        sim.run(seconds(90));
        assert!(sim.changes.is_sorted() && sim.state(A) == Some(State::Down), "{:?}", sim.changes);
    });
}

#[test]
fn rule_3_the_rest_get_ten_seconds_to_follow_the_first_one_back() {
    simulate(Setup::default(), |sim| {
        sim.set_all(LostEtcd);
        sim.run(seconds(20));
        sim.set(B, Healthy);
        resets_nothing_for(sim, millis(9_900));
        leaves(sim, A, seconds(7));
    });
}

#[test]
fn rule_3_a_backend_is_also_back_when_its_clients_hear_from_it() {
    let clients = Clients { per_node: 2, ..Clients::BUSY };
    simulate(Setup { servers: 2, clients, spread: true, ..Setup::default() }, |sim| {
        sim.set_all(Frozen);
        sim.run(seconds(3));
        sim.set(B, Healthy);
        sim.run(seconds(8));
        sim.set(A, Healthy);
        resets_nothing_for(sim, seconds(5));
    });
}

#[test]
fn rule_3_a_witness_that_keeps_stumbling_does_not_excuse_a_dead_server_for_good() {
    simulate(Setup { servers: 2, ..Setup::default() }, |sim| {
        sim.set(A, PoweredOff);
        for _ in 0..8 {
            sim.set(B, Frozen);
            sim.run(seconds(4));
            sim.set(B, Healthy);
            sim.run(seconds(5));
        }
        assert_eq!(sim.connections(), [0, 1]);
    });
}

#[test]
fn rule_3_a_hawser_that_keeps_being_paused_still_leaves_a_dead_server() {
    for (pause, between) in [(seconds(2), seconds(3)), (millis(400), millis(100))] {
        simulate(Setup::default(), |sim| {
            sim.set(A, PoweredOff);
            let end = sim.now() + seconds(40);
            while sim.now() < end {
                sim.pause(pause);
                sim.run(between);
            }
            assert_eq!(sim.connections()[A], 0);
        });
    }
}

#[test]
fn rule_4_a_late_answer_restarts_the_clock() {
    simulate(Setup::default(), |sim| {
        for _ in 0..20 {
            sim.set(A, Frozen);
            sim.run(millis(900));
            sim.set(A, Healthy);
            resets_nothing_for(sim, millis(5));
        }
    });
}

#[test]
fn rule_4_a_server_that_slowed_first_gets_a_further_random_five_to_fifteen_seconds() {
    let time_to_leave = |seed| {
        let mut sim = Sim::settled(Setup::default(), seed);
        sim.set(A, SlowProbes(millis(200)));
        sim.run(seconds(3));
        sim.set(A, Frozen);
        let diverted = sim.run_until(seconds(2), |sim| choice(sim) == Some(B));
        diverted + leaves(&mut sim, A, seconds(19))
    };
    for_seeds(SEEDS, |seed| assert!(time_to_leave(seed) >= millis(5_800)));
    let mut times: Vec<_> = (0..SEEDS).map(time_to_leave).collect();
    times.sort();
    assert!(times[5] + seconds(3) < times[15], "a fleet would move as one: {times:?}");
}

#[test]
fn rule_4_patience_grows_with_jitter_and_wears_off() {
    for (calm, expected) in [(20, seconds(2)..seconds(6)), (300, millis(990)..millis(1_020))] {
        simulate(Setup::default(), |sim| {
            fail_now(sim, A, Frozen);
            sim.run(millis(900));
            sim.set(A, Healthy);
            sim.run(seconds(calm));
            fail_now(sim, A, Frozen);
            let took = leaves(sim, A, seconds(10));
            assert!(expected.contains(&took), "{took:?} after {calm} calm seconds");
        });
    }
}

#[test]
fn rule_4_patience_grows_with_loss() {
    let median_time_to_leave = |loss| {
        let setup = Setup { link: Link { round_trip: millis(100), loss }, ..Setup::default() };
        let mut times: Vec<_> =
            (0..60).map(|seed| time_to_leave(setup, seed, PoweredOff)).collect();
        times.sort();
        times[times.len() / 2]
    };
    assert!(median_time_to_leave(0.05) > median_time_to_leave(0.0) + millis(400));
}

#[test]
fn rule_4_a_server_that_is_steadily_slow_is_not_suspect() {
    simulate(Setup { servers: 1, ..Setup::default() }, |sim| {
        sim.set(A, SlowProbes(seconds(3)));
        sim.run(seconds(60));
        sim.changes.clear();
        sim.run(seconds(60));
        assert_eq!((sim.state(A), sim.changes.len()), (Some(State::Ready), 0));
    });
}

#[test]
fn rule_4_patience_grows_with_each_recent_eviction() {
    simulate(Setup { servers: 5, ..Setup::default() }, |sim| {
        let times = [0, 1, 2, 3].map(|server| {
            sim.run(seconds(2));
            fail_now(sim, server, PoweredOff);
            leaves(sim, server, seconds(5))
        });
        assert!(times.is_sorted_by(|first, next| *first + millis(150) < *next), "{times:?}");
    });
}

#[test]
fn rule_4_an_unmeasured_link_counts_as_slow() {
    for_seeds(SEEDS, |seed| {
        let mut sim = Sim::new(Setup::default(), seed);
        // With no verdict on anyone, the client is sent to A, whose kernel accepts.
        sim.set_all(Frozen);
        sim.run(millis(3_100));
        sim.set(B, Healthy);
        resets_nothing_for(&mut sim, millis(7_800));
        assert_eq!((sim.state(A), sim.connections()[A]), (Some(State::Suspect), 1));
        reaches(&mut sim, A, State::Down, millis(200));
    });
}

#[test]
fn rule_4_a_flapping_backend_waits_longer_each_time() {
    simulate(Setup::default(), |sim| {
        let waits = [(); 8].map(|()| {
            sim.set(A, Crashed);
            reaches(sim, A, State::Down, seconds(2));
            sim.run(seconds(1));
            sim.set(A, Healthy);
            reaches(sim, A, State::Recovering, seconds(7));
            assert_eq!(choice(sim), Some(B));
            (reaches(sim, A, State::Ready, seconds(61)) + millis(50)).as_secs()
        });
        assert_eq!(waits, [1, 2, 4, 8, 16, 32, 60, 60]);
    });
}

#[test]
fn rule_4_recovery_alone_moves_no_connection() {
    simulate(Setup::default(), |sim| {
        sim.set(A, Crashed);
        sim.run(seconds(10));
        sim.set(A, Healthy);
        resets_nothing_for(sim, seconds(300));
        assert_eq!((choice(sim), sim.connections()), (Some(A), vec![0, 1, 0]));
    });
}
