//! `events` reaches back past an upgrade, a restart and a crash.

use std::fs;
use std::path::PathBuf;

use hawser_e2e::{HawserExt, Server, Session, proxy};
use hawser_rig::{Driver, Hawser, Upgradable, WAIT_TIMEOUT, command, run, wait_until};
use serde_json::{Value, json};

use crate::common::command::assert_says;
use crate::common::log::wait_for_named;
use crate::common::work_dir::{WorkDir, service};

fn start(dir: &WorkDir, server: &Server) -> Hawser {
    dir.start(Driver::Uring, &format!("state-dir = \"state\"\n{}", service("api", [server])))
}

fn file(dir: &WorkDir) -> PathBuf {
    dir.path("state/events-127.0.0.1:0.jsonl")
}

/// Returns the names of the events that concern a start, a stop or an order.
fn outline(json_lines: &str) -> String {
    let events = json_lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut names: Vec<_> = events.map(|it| it["event"].as_str().unwrap().to_owned()).collect();
    names.retain(|name| ["started", "stopped", "ordered", "unclean_exit"].contains(&name.as_str()));
    names.join(" ")
}

#[track_caller]
fn wait_for_outline(dir: &WorkDir, expected: &str) {
    wait_until(&format!("the events and the file to be: {expected}"), WAIT_TIMEOUT, || {
        let saved = fs::read(file(dir)).unwrap_or_default();
        outline(&dir.control("events --json").success()) == expected
            && outline(&String::from_utf8_lossy(&saved)) == expected
    });
}

#[test]
fn a_restart_keeps_them_and_only_a_crash_is_reported() {
    let dir = WorkDir::new();
    let server = Server::start();
    let hawser = start(&dir, &server);
    dir.control(&format!("enable {}", server.address)).success();
    wait_for_outline(&dir, "started ordered");
    hawser.stop_cleanly();

    let hawser = start(&dir, &server);
    wait_for_outline(&dir, "started ordered stopped started");
    hawser.kill();

    let hawser = start(&dir, &server);
    wait_for_outline(&dir, "started ordered stopped started started unclean_exit");
    assert_says(
        wait_for_named(&hawser, "unclean_exit").text("message"),
        &["crashed or was killed"],
    );
}

#[test]
fn an_upgrade_keeps_them_without_a_state_directory() {
    let server = Server::start();
    let hawser = Upgradable::start(proxy(Driver::Uring, [&server], "--listen 127.0.0.1:0"), "");
    run(&mut hawser.control(["enable", &server.address.to_string()]));
    hawser.upgrade();
    assert_eq!(outline(&run(&mut hawser.control(["events", "--json"]))), "started ordered started");
}

#[test]
fn an_upgrade_is_no_unclean_exit_and_hides_no_later_crash() {
    let dir = WorkDir::new();
    let server = Server::start();
    let builder = proxy(Driver::Uring, [&server], "--listen 127.0.0.1:0 --state-dir");
    let hawser = Upgradable::start(builder.arg(dir.path("state")), "");
    hawser.upgrade();
    wait_until("the new process to save", WAIT_TIMEOUT, || {
        outline(&fs::read_to_string(file(&dir)).unwrap_or_default()) == "started started"
    });
    let pid = hawser.pid();
    drop(hawser);
    Upgradable::wait_for_exit_of(pid);

    let _hawser = start(&dir, &server);
    wait_for_outline(&dir, "started started started unclean_exit");
}

#[test]
fn a_full_file_that_a_power_cut_damaged_keeps_its_newest_events_and_its_bound() {
    let dir = WorkDir::new();
    let server = Server::start();
    let line = |name: &str| {
        format!("{}\n", json!({"time": "", "event": name, "message": "x".repeat(100)}))
    };
    fs::create_dir(dir.path("state")).unwrap();
    let text = line("state").repeat(3_680) + &line("ordered") + "{\"time\0\0\0";
    assert!((510_000..512 * 1024).contains(&text.len()), "{}", text.len());
    fs::write(file(&dir), text).unwrap();

    let _hawser = start(&dir, &server);
    wait_for_outline(&dir, "ordered started unclean_exit");
    assert_eq!(dir.control("events --json").success().lines().count(), 1000);
    assert!(fs::metadata(file(&dir)).unwrap().len() < 300 * 1024);
}

#[test]
fn a_file_that_cannot_be_used_costs_one_warning() {
    let make_pipe = |dir: &WorkDir| {
        fs::create_dir(dir.path("state")).unwrap();
        run(command("mkfifo").arg(file(dir)));
    };
    let block_directory = |dir: &WorkDir| fs::write(dir.path("state"), "").unwrap();
    for damage in [make_pipe, block_directory] {
        let dir = WorkDir::new();
        let server = Server::start();
        damage(&dir);
        let hawser = start(&dir, &server);
        wait_for_named(&hawser, "events_file");
        Session::open(hawser.address()).assert_works();
        assert_eq!(outline(&dir.control("events --json").success()), "started");
        hawser.stop_cleanly();
        assert_eq!(hawser.events_named("events_file").len(), 1);
    }
}
