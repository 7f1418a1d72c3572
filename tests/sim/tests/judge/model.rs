//! Checks of the simulator itself, above all that it can tell a bad rule from a good one.

use hawser_sim::experiments::link::false_resets;
use hawser_sim::{Clients, Link, Rule, Setup, for_seeds, millis, seconds};

use crate::support::simulate;

#[test]
fn the_invariants_catch_an_eviction_without_a_witness() {
    simulate(Setup { rule: Rule::Naive, ..Setup::default() }, |sim| {
        sim.set_uplink(false);
        sim.run(seconds(5));
        assert_eq!(sim.resets(), 1);
        assert!(sim.evictions.iter().all(|eviction| !eviction.justified));
    });
}

#[test]
fn a_lossy_link_fools_a_naive_rule() {
    let setup = Setup { rule: Rule::Naive, link: Link::SATELLITE, ..Setup::default() };
    for_seeds(5, |seed| assert!(false_resets(setup, seed, seconds(600)) > 10));
}

#[test]
fn retransmissions_back_off() {
    simulate(Setup { servers: 1, clients: Clients::BUSY, ..Setup::default() }, |sim| {
        sim.set_uplink(false);
        sim.run(seconds(4));
        sim.set_uplink(true);
        sim.run(seconds(4));
        // Tries come after 0.2, 0.6, 1.4, 3.0 and 6.2 s.
        let wait = sim.take_longest_wait();
        assert!((millis(6_200)..millis(6_300)).contains(&wait), "{wait:?}");
    });
}
