//! Configured backends that are not in the discovered list (rule 8 of `docs/health.md`).

use hawser_health::judge::Role::{Fallback, Member};
use hawser_sim::Condition::{LostEtcd, PoweredOff, Starting};
use hawser_sim::{Clients, Setup, Sim, for_seeds, millis, seconds};

use crate::support::{
    A, B, C, SEEDS, first_choice, loses_connections, resets_nothing_for, simulate,
};

#[test]
fn a_fallback_is_left_once_a_member_has_been_ready_for_a_random_while() {
    let time_to_leave = |seed| {
        let mut sim = Sim::settled(Setup::default(), seed);
        sim.list(&[(A, Fallback), (B, Member), (C, Member)]);
        resets_nothing_for(&mut sim, millis(29_900));
        assert_eq!(first_choice(&sim), Some(B));
        loses_connections(&mut sim, A, seconds(30))
    };
    for_seeds(SEEDS, |seed| {
        time_to_leave(seed);
    });
    let mut times: Vec<_> = (0..SEEDS).map(time_to_leave).collect();
    times.sort();
    assert!(times[5] + seconds(6) < times[15], "a fleet would move as one: {times:?}");
}

#[test]
fn a_fallback_keeps_its_connections_while_no_member_is_ready() {
    for_seeds(SEEDS, |seed| {
        let mut sim = Sim::new(Setup { clients: Clients::OCCASIONAL, ..Setup::default() }, seed);
        sim.set(B, PoweredOff);
        sim.set(C, Starting);
        sim.list(&[(B, Member), (C, Member), (A, Fallback)]);
        sim.run_until(seconds(2), |sim| sim.connections()[A] == 1);
        resets_nothing_for(&mut sim, seconds(300));
        assert_eq!(first_choice(&sim), Some(A));
    });
}

#[test]
fn a_fallback_is_a_witness_only_when_no_member_answers() {
    simulate(Setup { servers: 2, ..Setup::default() }, |sim| {
        sim.list(&[(A, Member), (B, Fallback)]);
        sim.set(A, LostEtcd);
        resets_nothing_for(sim, seconds(60));
        sim.set(A, PoweredOff);
        loses_connections(sim, A, seconds(3));
        sim.run_until(seconds(1), |sim| sim.connections()[B] == 1);
    });
}

#[test]
fn an_unlisted_backend_keeps_its_connections_while_no_listed_one_is_ready() {
    simulate(Setup::default(), |sim| {
        sim.set(B, PoweredOff);
        sim.list(&[(B, Member)]);
        resets_nothing_for(sim, seconds(300));
        assert_eq!((first_choice(sim), sim.state(C)), (Some(A), None));
    });
}
