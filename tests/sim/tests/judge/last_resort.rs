//! Where connections go when no backend is ready (rule 7 of `docs/health.md`).

use hawser_health::judge::Policy;
use hawser_sim::Condition::{
    Answering, Crashed, Frozen, Healthy, PoweredOff, ShuttingDown, Starting,
};
use hawser_sim::{Setup, Sim, for_seeds, seconds};

use crate::support::{A, B, C, SEEDS, first_choice, resets_nothing_for, simulate};

fn refusing() -> Setup {
    Setup { policy: Policy { refuse_unready: true, ..Setup::default().policy }, ..Setup::default() }
}

#[test]
fn with_none_ready_the_least_bad_is_tried() {
    simulate(Setup::default(), |sim| {
        sim.set(A, PoweredOff);
        sim.set(B, Starting);
        sim.set(C, ShuttingDown);
        sim.run(seconds(70));
        assert_eq!(first_choice(sim), Some(C));
        sim.set(C, Crashed);
        sim.run(seconds(5));
        assert_eq!(sim.connections(), [0, 1, 0]);
    });
}

#[test]
fn refusing_gives_nothing_to_a_backend_that_has_not_passed_readiness() {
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
fn refusing_holds_connections_that_would_have_nowhere_to_go() {
    simulate(refusing(), |sim| {
        sim.set(B, Starting);
        sim.set(C, Starting);
        sim.run(seconds(70));
        sim.set(A, Frozen);
        resets_nothing_for(sim, seconds(60));
    });
}
