//! Our own trouble, leaving, last resorts and lists. The numbers are those of `docs/health.md`.

use hawser_health::judge::Role::{Fallback, Member};
use hawser_health::judge::{Hint, Policy, State};
use hawser_sim::Condition::*;
use hawser_sim::{Clients, Setup, Sim, for_seeds, millis, seconds};

use crate::*;

fn refusing() -> Setup {
    Setup { policy: Policy { refuse_unready: true, ..Setup::default().policy }, ..Setup::default() }
}

#[test]
fn rule_5_credentials_that_lapse_and_return_reset_nothing() {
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
fn rule_5_a_connection_let_in_before_the_clock_went_wrong_is_no_witness() {
    simulate(Setup::default(), |sim| {
        sim.clock_is_wrong = true;
        sim.hint(A, Hint::DialSlow);
        resets_nothing_for(sim, seconds(120));
        assert_eq!(sim.warnings.len(), 1);
    });
}

#[test]
fn rule_5_a_backend_that_alone_rejects_us_is_not_ready() {
    simulate(Setup::default(), |sim| {
        sim.set(A, Answering(403));
        leaves(sim, A, seconds(8));
        assert_eq!((sim.state(A), sim.warnings.len()), (Some(State::NotReady), 0));
    });
}

#[test]
fn rule_5_there_is_no_warning_while_a_slow_backend_may_yet_accept_us() {
    for_seeds(SEEDS, |seed| {
        let mut sim = Sim::new(Setup { servers: 2, ..Setup::default() }, seed);
        sim.set(A, Answering(401));
        sim.set(B, SlowProbes(seconds(4)));
        sim.run(seconds(30));
        assert_eq!((sim.state(A), sim.warnings.len()), (Some(State::NotReady), 0));
    });
}

#[test]
fn rule_5_a_lack_of_descriptors_resets_nothing() {
    simulate(Setup::default(), |sim| {
        sim.lacks_descriptors = true;
        // This costs A its kept connections, while B and C keep theirs.
        sim.hint(A, Hint::DialSlow);
        resets_nothing_for(sim, seconds(120));
        assert_eq!((sim.state(A), choice(sim)), (Some(State::Unknown), Some(B)));
    });
}

#[test]
fn rule_5_an_abandoned_probe_does_not_hide_a_lack_of_descriptors() {
    simulate(Setup { servers: 1, ..Setup::default() }, |sim| {
        sim.set(A, DeafToPings);
        reaches(sim, A, State::Down, seconds(3));
        sim.run(seconds(5));
        sim.lacks_descriptors = true;
        sim.set(A, Frozen);
        sim.run(seconds(40));
        assert_ne!(sim.state(A), Some(State::Down));
    });
}

#[test]
fn rule_5_status_429_keeps_the_last_verdict() {
    simulate(Setup::default(), |sim| {
        sim.set(C, Starting);
        reaches(sim, C, State::NotReady, seconds(70));
        sim.set(A, Answering(429));
        sim.set(C, Answering(429));
        resets_nothing_for(sim, seconds(120));
        assert_eq!([A, C].map(|at| sim.state(at)), [Some(State::Ready), Some(State::NotReady)]);
    });
}

#[test]
fn rule_5_status_429_also_keeps_a_verdict_that_rests_on_silence() {
    simulate(Setup::default(), |sim| {
        sim.set(A, LostEtcd);
        sim.hint(A, Hint::Disturbance);
        leaves(sim, A, seconds(2));
        sim.set(A, Swamped);
        sim.run(seconds(60));
        assert_eq!((sim.state(A), choice(sim)), (Some(State::NotReady), Some(B)));
    });
}

#[test]
fn rule_6_a_refused_dial_drains_for_thirty_seconds() {
    simulate(Setup::default(), |sim| {
        sim.set(A, NotListening);
        sim.hint(A, Hint::DialFailed);
        resets_nothing_for(sim, millis(29_900));
        assert_eq!(choice(sim), Some(B));
        leaves(sim, A, seconds(1));
    });
}

#[test]
fn rule_6_a_drain_ends_only_towards_a_ready_backend() {
    simulate(Setup::default(), |sim| {
        sim.set_all(Starting);
        sim.set(A, ShuttingDown);
        resets_nothing_for(sim, seconds(120));
        sim.set(C, Healthy);
        leaves(sim, A, seconds(17));
    });
}

#[test]
fn rule_6_a_leaving_backend_that_goes_silent_or_fails_is_left_sooner() {
    for fault in [PoweredOff, LostEtcd] {
        simulate(Setup::default(), |sim| {
            sim.set(A, ShuttingDown);
            reaches(sim, A, State::Leaving, seconds(6));
            sim.set(A, fault);
            leaves(sim, A, seconds(3));
        });
    }
}

#[test]
fn rule_6_an_unlisted_backend_drains_and_is_forgotten() {
    simulate(Setup::default(), |sim| {
        sim.list(&[(B, Member), (C, Member)]);
        resets_nothing_for(sim, millis(29_900));
        assert_eq!((sim.state(A), choice(sim)), (Some(State::Leaving), Some(B)));
        leaves(sim, A, seconds(1));
        sim.run_until(seconds(2), |sim| sim.state(A).is_none());
    });
}

#[test]
fn rule_6_a_list_that_shrinks_briefly_resets_nothing() {
    simulate(Setup::default(), |sim| {
        for _ in 0..3 {
            sim.list(&[(B, Member)]);
            sim.run(seconds(25));
            sim.list(&[(A, Member), (B, Member), (C, Member)]);
            resets_nothing_for(sim, seconds(5));
        }
    });
}

#[test]
fn rule_7_with_none_ready_the_least_bad_is_tried() {
    simulate(Setup::default(), |sim| {
        sim.set(A, PoweredOff);
        sim.set(B, Starting);
        sim.set(C, ShuttingDown);
        sim.run(seconds(70));
        assert_eq!(choice(sim), Some(C));
        sim.set(C, Crashed);
        sim.run(seconds(5));
        assert_eq!(sim.connections(), [0, 1, 0]);
    });
}

#[test]
fn rule_7_refusing_gives_nothing_to_a_backend_that_has_not_passed_readiness() {
    for_seeds(SEEDS, |seed| {
        let mut sim = Sim::new(refusing(), seed);
        sim.set(A, Starting);
        sim.set(B, Answering(401));
        sim.set(C, Answering(429));
        sim.run(seconds(60));
        assert_eq!(sim.dials, [0, 0, 0]);
        sim.set(C, Healthy);
        sim.run_until(seconds(8), Sim::is_served);
        assert_eq!(sim.dials, [0, 0, 1]);
    });
}

#[test]
fn rule_7_refusing_holds_connections_that_would_have_nowhere_to_go() {
    simulate(refusing(), |sim| {
        sim.set(B, Starting);
        sim.set(C, Starting);
        sim.run(seconds(70));
        sim.set(A, Frozen);
        resets_nothing_for(sim, seconds(60));
    });
}

#[test]
fn rule_8_a_fallback_is_left_once_a_member_has_been_ready_for_a_random_while() {
    let time_to_leave = |seed| {
        let mut sim = Sim::settled(Setup::default(), seed);
        sim.list(&[(A, Fallback), (B, Member), (C, Member)]);
        resets_nothing_for(&mut sim, millis(29_900));
        assert_eq!(choice(&sim), Some(B));
        leaves(&mut sim, A, seconds(30))
    };
    for_seeds(SEEDS, |seed| _ = time_to_leave(seed));
    let mut times: Vec<_> = (0..SEEDS).map(time_to_leave).collect();
    times.sort();
    assert!(times[5] + seconds(6) < times[15], "a fleet would move as one: {times:?}");
}

#[test]
fn rule_8_a_fallback_keeps_its_connections_while_no_member_is_ready() {
    for_seeds(SEEDS, |seed| {
        let mut sim = Sim::new(Setup { clients: Clients::OCCASIONAL, ..Setup::default() }, seed);
        sim.set(B, PoweredOff);
        sim.set(C, Starting);
        sim.list(&[(B, Member), (C, Member), (A, Fallback)]);
        sim.run_until(seconds(2), |sim| sim.connections()[A] == 1);
        resets_nothing_for(&mut sim, seconds(300));
        assert_eq!(choice(&sim), Some(A));
    });
}

#[test]
fn rule_8_a_fallback_is_a_witness_only_when_no_member_answers() {
    simulate(Setup { servers: 2, ..Setup::default() }, |sim| {
        sim.list(&[(A, Member), (B, Fallback)]);
        sim.set(A, LostEtcd);
        resets_nothing_for(sim, seconds(60));
        sim.set(A, PoweredOff);
        leaves(sim, A, seconds(3));
        sim.run_until(seconds(1), |sim| sim.connections()[B] == 1);
    });
}

#[test]
fn rule_8_an_unlisted_backend_keeps_its_connections_while_no_listed_one_is_ready() {
    simulate(Setup::default(), |sim| {
        sim.set(B, PoweredOff);
        sim.list(&[(B, Member)]);
        resets_nothing_for(sim, seconds(300));
        assert_eq!((choice(sim), sim.state(C)), (Some(A), None));
    });
}
