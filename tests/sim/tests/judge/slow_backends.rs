//! Slow links, slow servers and flapping (rule 4 of `docs/health.md`).

use hawser_health::judge::State;
use hawser_sim::Condition::{Crashed, Frozen, Healthy, PoweredOff, SlowProbes};
use hawser_sim::experiments::link::time_to_leave;
use hawser_sim::{Link, Setup, Sim, for_seeds, millis, seconds};

use crate::support::{
    A, B, SEEDS, fail_now, first_choice, loses_connections, reaches_state, resets_nothing_for,
    simulate,
};

#[test]
fn a_late_answer_restarts_the_fail_timer() {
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
fn a_server_that_slowed_first_gets_a_further_random_five_to_fifteen_seconds() {
    let time_to_leave = |seed| {
        let mut sim = Sim::settled(Setup::default(), seed);
        sim.set(A, SlowProbes(millis(200)));
        sim.run(seconds(3));
        sim.set(A, Frozen);
        let diverted = sim.run_until(seconds(2), |sim| first_choice(sim) == Some(B));
        diverted + loses_connections(&mut sim, A, seconds(19))
    };
    for_seeds(SEEDS, |seed| assert!(time_to_leave(seed) >= millis(5_800)));
    let mut times: Vec<_> = (0..SEEDS).map(time_to_leave).collect();
    times.sort();
    assert!(times[5] + seconds(3) < times[15], "a fleet would move as one: {times:?}");
}

#[test]
fn the_fail_timeout_grows_with_jitter_and_wears_off() {
    for (calm, expected) in [(20, seconds(2)..seconds(6)), (300, millis(990)..millis(1_020))] {
        simulate(Setup::default(), |sim| {
            fail_now(sim, A, Frozen);
            sim.run(millis(900));
            sim.set(A, Healthy);
            sim.run(seconds(calm));
            fail_now(sim, A, Frozen);
            let took = loses_connections(sim, A, seconds(10));
            assert!(expected.contains(&took), "{took:?} after {calm} calm seconds");
        });
    }
}

#[test]
fn the_fail_timeout_grows_with_loss() {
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
fn a_server_that_is_steadily_slow_is_not_suspect() {
    simulate(Setup { servers: 1, ..Setup::default() }, |sim| {
        sim.set(A, SlowProbes(seconds(3)));
        sim.run(seconds(60));
        sim.changes.clear();
        sim.run(seconds(60));
        assert_eq!((sim.state(A), sim.changes.len()), (Some(State::Ready), 0));
    });
}

#[test]
fn the_fail_timeout_grows_with_each_recent_eviction() {
    simulate(Setup { servers: 5, ..Setup::default() }, |sim| {
        let times = [0, 1, 2, 3].map(|server| {
            sim.run(seconds(2));
            fail_now(sim, server, PoweredOff);
            loses_connections(sim, server, seconds(5))
        });
        assert!(times.is_sorted_by(|first, next| *first + millis(150) < *next), "{times:?}");
    });
}

#[test]
fn an_unmeasured_link_counts_as_slow() {
    for_seeds(SEEDS, |seed| {
        let mut sim = Sim::new(Setup::default(), seed);
        // With no verdict on anyone, the client is sent to A, whose kernel accepts.
        sim.set_all(Frozen);
        sim.run(millis(3_100));
        sim.set(B, Healthy);
        resets_nothing_for(&mut sim, millis(7_800));
        assert_eq!((sim.state(A), sim.connections()[A]), (Some(State::Suspect), 1));
        reaches_state(&mut sim, A, State::Down, millis(200));
    });
}

#[test]
fn a_flapping_backend_waits_longer_each_time() {
    simulate(Setup::default(), |sim| {
        let waits = [(); 8].map(|()| {
            sim.set(A, Crashed);
            reaches_state(sim, A, State::Down, seconds(2));
            sim.run(seconds(1));
            sim.set(A, Healthy);
            reaches_state(sim, A, State::Recovering, seconds(7));
            assert_eq!(first_choice(sim), Some(B));
            (reaches_state(sim, A, State::Ready, seconds(61)) + millis(50)).as_secs()
        });
        assert_eq!(waits, [1, 2, 4, 8, 16, 32, 60, 60]);
    });
}

#[test]
fn recovery_alone_moves_no_connection() {
    simulate(Setup::default(), |sim| {
        sim.set(A, Crashed);
        sim.run(seconds(10));
        sim.set(A, Healthy);
        resets_nothing_for(sim, seconds(300));
        assert_eq!((first_choice(sim), sim.connections()), (Some(A), vec![0, 1, 0]));
    });
}
