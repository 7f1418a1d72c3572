//! When new connections go elsewhere (rule 1 of `docs/health.md`).

use hawser_health::judge::State;
use hawser_sim::Condition::{Frozen, Healthy};
use hawser_sim::{Setup, millis, seconds};

use crate::support::{
    A, B, fail_now, first_choice, loses_connections, resets_nothing_for, simulate,
    with_failover_after,
};

#[test]
fn a_suspect_backend_loses_new_connections_and_keeps_old_ones() {
    simulate(Setup::default(), |sim| {
        fail_now(sim, A, Frozen);
        sim.run(millis(400));
        assert_eq!((sim.state(A), first_choice(sim)), (Some(State::Suspect), Some(B)));
        sim.set(A, Healthy);
        resets_nothing_for(sim, seconds(5));
        assert_eq!(first_choice(sim), Some(A));
    });
}

#[test]
fn diverting_does_not_wait_for_a_long_failover_time() {
    simulate(with_failover_after(seconds(600)), |sim| {
        sim.set(A, Frozen);
        sim.run_until(seconds(5), |sim| first_choice(sim) == Some(B));
        resets_nothing_for(sim, seconds(590));
        loses_connections(sim, A, seconds(15));
    });
}
