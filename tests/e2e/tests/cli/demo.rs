//! `hawser demo`.

use crate::common::command::run_to_exit;
use crate::hawser;

#[test]
fn the_demo_shows_a_failover_and_its_time() {
    let demo = run_to_exit(hawser("demo"));

    assert_eq!(demo.code, Some(0), "{demo:?}");
    let words: Vec<&str> = demo.stdout.split([' ', '\n', ',', ':']).collect();
    let is_a_time = |pair: &[&str]| {
        pair[0].parse::<f64>().is_ok() && matches!(pair[1].trim_end_matches('.'), "s" | "ms")
    };
    assert!(words.windows(2).any(is_a_time), "{demo:?}");
}
