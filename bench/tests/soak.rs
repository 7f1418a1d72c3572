//! Runs a short soak test, so that a change which breaks the `soak` command is noticed.

use hawser_rig::{command, hawser_binary, run};

#[test]
fn a_short_soak_passes() {
    let mut soak = command(env!("CARGO_BIN_EXE_hawser-bench"));
    soak.args(["soak", "--duration", "20s", "--seed", "1"]).env("HAWSER_BIN", hawser_binary());
    let report = run(&mut soak);
    assert!(report.contains("None hung or was corrupt") && report.contains("Upgrade"), "{report}");
}
