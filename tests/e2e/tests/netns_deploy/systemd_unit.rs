//! The systemd unit, checked with `systemd-analyze`. `deploy/test` runs it under a real systemd.

use std::fs;

use hawser_rig::{command, hawser_binary};

use crate::common::command::{Finished, run_to_exit};
use crate::common::work_dir::WorkDir;
use crate::read_shipped;

fn analyze(arguments: &str) -> Finished {
    let dir = WorkDir::new();
    let binary = hawser_binary().to_str().unwrap();
    let unit = read_shipped("hawser.service").replace("/usr/bin/hawser", binary);
    fs::write(dir.path("hawser.service"), unit).unwrap();
    // A private unit path keeps out this machine's units, which may be faulty or missing.
    fs::write(dir.path("sysinit.target"), "[Unit]\n").unwrap();
    let mut analyze = command("systemd-analyze");
    analyze.env("SYSTEMD_UNIT_PATH", dir.path(""));
    analyze.args(arguments.split(' ')).arg(dir.path("hawser.service"));
    run_to_exit(analyze)
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_has_no_complaint() {
    let verdict = analyze("verify --man=no");
    // An unknown key is only a warning and does not change the exit status, so the output is
    // checked too.
    assert_eq!(verdict.stderr, "");
    verdict.success();
}

#[test]
#[ignore = "needs systemd-analyze"]
fn its_exposure_is_at_most_3() {
    analyze("security --offline=true --threshold=30").success();
}
