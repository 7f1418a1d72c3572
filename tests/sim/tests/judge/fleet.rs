//! A tenth of the fleet, on a tenth of the cores. The binary runs it at full size.

use hawser_sim::experiments::fleet::{self, Disruption};
use hawser_sim::{Rule, for_seeds, seconds};

const NODES: usize = 500;

fn assert_settles(disruption: Disruption) {
    for_seeds(1, |seed| {
        let report = fleet::run(NODES, Rule::Judge, disruption, seed);
        assert!((0.78..0.84).contains(&report.load), "{report:?}");
        assert!(report.bystander_resets <= NODES / 100, "{report:?}");
        assert_eq!(report.late_resets, 0, "{report:?}");
        assert!(report.longest_wait < seconds(20), "{report:?}");
        // Hashing so few names is itself uneven: this is four standard deviations.
        assert!(report.unevenness() < 0.25, "{report:?}");
    });
}

#[test]
fn a_rolling_restart_does_not_cascade() {
    assert_settles(Disruption::RollingRestart);
}

#[test]
fn a_rolling_restart_without_warning_does_not_cascade() {
    assert_settles(Disruption::RollingCrash);
}

#[test]
fn a_stall_of_one_server_does_not_cascade() {
    assert_settles(Disruption::Stall);
}

#[test]
fn the_same_stall_cascades_under_a_naive_rule() {
    for_seeds(1, |seed| {
        let report = fleet::run(NODES, Rule::Naive, Disruption::Stall, seed);
        assert!(report.bystander_resets > NODES, "{report:?}");
    });
}
