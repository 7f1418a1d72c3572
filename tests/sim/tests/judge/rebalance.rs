//! `--rebalance-over 10m` in a small fleet. The binary runs it at full size.

use hawser_sim::experiments::rebalance::{self, Report, Scenario};
use hawser_sim::for_seeds;

const NODES: usize = 300;

fn run(target_gets_slow: bool, seed: u64) -> Report {
    let report = rebalance::run(Scenario { nodes: NODES, target_gets_slow }, seed);
    assert!(report.before[2] < NODES / 30, "the restart left no skew: {report:?}");
    // Hashing so few names is itself uneven, so the test asks that every node has its first choice.
    assert_eq!(report.after, report.first_choices, "{report:?}");
    assert_eq!((report.most_moves_of_a_node, report.requests_cut), (1, 0), "{report:?}");
    report
}

#[test]
fn after_a_rolling_restart_each_node_returns_once_at_a_random_time_in_the_window() {
    for_seeds(1, |seed| {
        let report = run(false, seed);
        let moves: usize = report.moves_by_minute.iter().sum();
        for two_minutes in report.moves_by_minute[..10].chunks(2) {
            let part = two_minutes.iter().sum::<usize>() as f64 / moves as f64;
            assert!((0.05..0.4).contains(&part), "{report:?}");
        }
    });
}

#[test]
fn no_node_moves_to_a_server_while_it_is_slow() {
    for_seeds(1, |seed| assert_eq!(run(true, seed).moves_while_slow, 0));
}
