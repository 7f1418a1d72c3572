//! Random settings and random faults.

use hawser_sim::experiments::chaos;
use hawser_sim::for_seeds;

#[test]
fn the_invariants_hold_through_random_faults_and_everything_recovers() {
    for_seeds(400, |seed| {
        chaos::run(seed);
    });
}

#[test]
fn a_seed_replays() {
    let trace_of = |seed| {
        let sim = chaos::run(seed);
        let evictions = sim.evictions.iter().map(|e| (sim.now() - e.at, e.reason.clone()));
        (evictions.collect::<Vec<_>>(), sim.changes, sim.dials)
    };
    for_seeds(10, |seed| {
        assert_eq!(trace_of(seed), trace_of(seed));
        assert_ne!(trace_of(seed), trace_of(seed + 1));
    });
}
