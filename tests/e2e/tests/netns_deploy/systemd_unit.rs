//! The systemd unit, as systemd's own tools judge it. `deploy/test` runs it.

use std::fs;

use hawser_rig::{command, hawser_binary};

use crate::common::work_dir::{Finished, Site, finish};
use crate::read_shipped;

fn analyze(arguments: &str) -> Finished {
    let (site, binary) = (Site::new(), hawser_binary().to_str().unwrap());
    let unit = read_shipped("hawser.service").replace("/usr/bin/hawser", binary);
    fs::write(site.path("hawser.service"), unit).unwrap();
    // So that this machine's units, which may be faulty or missing, play no part.
    fs::write(site.path("sysinit.target"), "[Unit]\n").unwrap();
    let mut analyze = command("systemd-analyze");
    analyze.env("SYSTEMD_UNIT_PATH", site.path(""));
    analyze.args(arguments.split(' ')).arg(site.path("hawser.service"));
    finish(analyze)
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_has_no_complaint() {
    let verdict = analyze("verify --man=no");
    // An unknown key is only a warning.
    assert_eq!(verdict.stderr, "");
    verdict.success();
}

#[test]
#[ignore = "needs systemd-analyze"]
fn its_exposure_is_at_most_3() {
    analyze("security --offline=true --threshold=30").success();
}
