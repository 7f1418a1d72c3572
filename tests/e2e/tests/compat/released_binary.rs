//! Tests that need the released binary itself. `tests/released` builds it and runs them.

use std::path::PathBuf;
use std::{env, fs};

use hawser_e2e::{BackgroundLoad, Session, on_both_drivers};
use hawser_rig::{Driver, Upgradable, hawser_binary};
use serde_json::Value;

use crate::connections::AwkwardConnections;
use crate::site::Site;

on_both_drivers!(
    #[ignore = "needs the released binary: run tests/released"]
    an_upgrade_from_the_release_loses_no_byte,
    #[ignore = "needs the released binary: run tests/released"]
    a_failed_upgrade_leaves_the_release_serving,
    #[ignore = "needs the released binary: run tests/released"]
    going_back_to_the_release_loses_no_byte,
);

const FAULTY: &str = env!("CARGO_BIN_EXE_faulty_successor");
/// This is more than one message of the hand-over holds.
const BUSY_CONNECTIONS: u64 = 150;

fn released_binary() -> PathBuf {
    let path = PathBuf::from(env::var_os("HAWSER_RELEASED_BIN").expect("run tests/released"));
    let is_today = fs::read(&path).unwrap() == fs::read(hawser_binary()).unwrap();
    assert!(!is_today, "the released binary is the one under test");
    path
}

/// Runs `before` and then upgrades to today's build, all under checksummed traffic.
fn upgrade_under_traffic(driver: Driver, before: impl FnOnce(&Upgradable)) {
    let mut site = Site::new();
    let hawser = site.start(driver, &released_binary());
    let awkward = AwkwardConnections::open(site.address("web"));
    let busy = BackgroundLoad::open(site.address("web"), BUSY_CONNECTIONS as usize);
    let mut shared = Session::open(site.address("shared"));
    let admin_states = site.backends(hawser_binary(), "operator");
    let old = hawser.pid();

    before(&hawser);
    let upgraded = hawser.upgrade_to(hawser_binary());
    Upgradable::wait_for_exit_of(old);

    // A shared port's canary may be open too.
    assert!(upgraded.number("connections") > AwkwardConnections::COUNT + BUSY_CONNECTIONS);
    let running = fs::read_link(format!("/proc/{}/exe", hawser.pid())).unwrap();
    assert_eq!(running, hawser_binary().canonicalize().unwrap());
    assert_eq!(site.backends(hawser_binary(), "operator"), admin_states);
    assert_eq!(admin_states["web <drained>"], "drained");
    shared.assert_works();
    for service in ["shared", "web"] {
        Session::open(site.address(service)).assert_works();
    }
    awkward.assert_intact();
    assert_ne!(busy.finish(), 0);
    for name in ["sharing_broken", "sharing_repaired", "not_listening"] {
        assert!(hawser.events_named(name).is_empty(), "{name} was logged");
    }
}

fn an_upgrade_from_the_release_loses_no_byte(driver: Driver) {
    upgrade_under_traffic(driver, |_| {});
}

fn a_failed_upgrade_leaves_the_release_serving(driver: Driver) {
    upgrade_under_traffic(driver, |hawser| {
        let refusing = hawser.script(r#"exec "$HAWSER" "$@" --workers 0"#);
        let complaint = hawser.fail_to_upgrade_to(&refusing);
        assert!(complaint.contains("--workers"), "{complaint}");

        // Today's build gets every connection, and is then told that the upgrade is off.
        let silent = hawser.script(&format!(r#"'{FAULTY}' mute "$HAWSER" "$@"; exit"#));
        hawser.fail_to_upgrade_to(&silent);
        Upgradable::wait_for_exit_of(hawser.events_named("started")[1].number("pid"));
        assert!(hawser.events_named("took_over").is_empty());
    });
}

/// The release must ignore the fields that the hand-over has gained since.
fn going_back_to_the_release_loses_no_byte(driver: Driver) {
    let mut site = Site::new();
    let hawser = site.start(driver, hawser_binary());
    let awkward = AwkwardConnections::open(site.address("web"));

    let upgraded = hawser.upgrade_to(&released_binary());

    assert!(upgraded.number("connections") >= AwkwardConnections::COUNT);
    awkward.assert_intact();
}

#[test]
#[ignore = "needs the released binary: run tests/released"]
fn the_cli_of_either_build_controls_the_daemon_of_the_other() {
    let released = released_binary();
    for (cli, daemon) in [(&*released, hawser_binary()), (hawser_binary(), &*released)] {
        let mut site = Site::new();
        let hawser = site.start(Driver::Uring, daemon);

        for (line, expected) in [
            ("enable <drained>", Value::Null),
            ("drain <drained> --service web --force", "drained".into()),
            ("evict <drained>", "evicted".into()),
        ] {
            site.run(cli, line);
            assert_eq!(site.backends(cli, "operator")["web <drained>"], expected, "{line}");
        }
        assert!(site.run(cli, "status").contains(&site.address("ready").to_string()));
        assert!(site.run(cli, "events --json").contains(r#""event":"ordered""#));
        site.run(cli, "reload");
        let old = hawser.pid();
        site.run(cli, "upgrade");
        assert_ne!(hawser.pid(), old);
    }
}

#[test]
#[ignore = "needs the released binary: run tests/released"]
fn the_release_never_keeps_a_timed_order_for_good() {
    let mut site = Site::new();
    let hawser = site.start(Driver::Uring, &released_binary());
    let backend = site.address("ready").to_string();
    let drain = || hawser.control(["drain", &backend, "--for", "1h", "--force"]).output().unwrap();
    let admin_state = || site.backends(hawser_binary(), "operator")["web <ready>"].take();

    let refused = drain();
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("upgrade it"), "{refused:?}");
    assert_eq!(admin_state(), Value::Null);

    hawser.upgrade_to(hawser_binary());
    assert!(drain().status.success());
    assert_eq!(admin_state(), "drained");
    hawser.upgrade_to(&released_binary());
    assert_eq!(admin_state(), Value::Null);
}
