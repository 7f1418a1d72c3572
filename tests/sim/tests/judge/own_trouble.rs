//! Rejected credentials, throttling and a lack of descriptors (rule 5 of `docs/health.md`).

use hawser_health::judge::{Hint, State};
use hawser_sim::Condition::{
    Answering, Frozen, Healthy, IgnoresPings, LostEtcd, Saturated, SlowProbes, Starting,
};
use hawser_sim::{Setup, Sim, for_seeds, seconds};

use crate::support::{
    A, B, C, SEEDS, first_choice, loses_connections, reaches_state, resets_nothing_for, simulate,
};

#[test]
fn credentials_that_lapse_and_return_reset_nothing() {
    simulate(Setup::default(), |sim| {
        sim.set_all(Answering(401));
        resets_nothing_for(sim, seconds(120));
        assert_eq!((sim.state(A), sim.warnings.len()), (Some(State::Unknown), 1));
        sim.set_all(Healthy);
        resets_nothing_for(sim, seconds(30));
        assert_eq!(sim.state(A), Some(State::Ready));
    });
}

#[test]
fn a_connection_opened_before_the_clock_went_wrong_is_no_witness() {
    simulate(Setup::default(), |sim| {
        sim.clock_is_wrong = true;
        sim.hint(A, Hint::DialSlow);
        resets_nothing_for(sim, seconds(120));
        assert_eq!(sim.warnings.len(), 1);
    });
}

#[test]
fn a_backend_that_alone_rejects_us_is_not_ready() {
    simulate(Setup::default(), |sim| {
        sim.set(A, Answering(403));
        loses_connections(sim, A, seconds(8));
        assert_eq!((sim.state(A), sim.warnings.len()), (Some(State::NotReady), 0));
    });
}

#[test]
fn there_is_no_warning_while_a_slow_backend_may_yet_accept_us() {
    for_seeds(SEEDS, |seed| {
        let mut sim = Sim::new(Setup { servers: 2, ..Setup::default() }, seed);
        sim.set(A, Answering(401));
        sim.set(B, SlowProbes(seconds(4)));
        sim.run(seconds(30));
        assert_eq!((sim.state(A), sim.warnings.len()), (Some(State::NotReady), 0));
    });
}

#[test]
fn a_lack_of_descriptors_resets_nothing() {
    simulate(Setup::default(), |sim| {
        sim.lacks_descriptors = true;
        // This costs A its kept connections, while B and C keep theirs.
        sim.hint(A, Hint::DialSlow);
        resets_nothing_for(sim, seconds(120));
        assert_eq!((sim.state(A), first_choice(sim)), (Some(State::Unknown), Some(B)));
    });
}

#[test]
fn an_abandoned_probe_does_not_hide_a_lack_of_descriptors() {
    simulate(Setup { servers: 1, ..Setup::default() }, |sim| {
        sim.set(A, IgnoresPings);
        reaches_state(sim, A, State::Down, seconds(3));
        sim.run(seconds(5));
        sim.lacks_descriptors = true;
        sim.set(A, Frozen);
        sim.run(seconds(40));
        assert_ne!(sim.state(A), Some(State::Down));
    });
}

#[test]
fn status_429_keeps_the_last_verdict() {
    simulate(Setup::default(), |sim| {
        sim.set(C, Starting);
        reaches_state(sim, C, State::NotReady, seconds(70));
        sim.set(A, Answering(429));
        sim.set(C, Answering(429));
        resets_nothing_for(sim, seconds(120));
        assert_eq!([A, C].map(|at| sim.state(at)), [Some(State::Ready), Some(State::NotReady)]);
    });
}

#[test]
fn status_429_also_keeps_a_verdict_that_rests_on_silence() {
    simulate(Setup::default(), |sim| {
        sim.set(A, LostEtcd);
        sim.hint(A, Hint::Disturbance);
        loses_connections(sim, A, seconds(2));
        sim.set(A, Saturated);
        sim.run(seconds(60));
        assert_eq!((sim.state(A), first_choice(sim)), (Some(State::NotReady), Some(B)));
    });
}
