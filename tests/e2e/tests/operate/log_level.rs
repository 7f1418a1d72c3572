//! `--log-level`, and a log that is not read.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use hawser_e2e::{HawserExt, RefusingPort, Server, Session, assert_new_client_is_reset};
use hawser_rig::{Driver, Process, WAIT_TIMEOUT, wait_until};

use crate::common::command::assert_says;
use crate::common::log::wait_for_named;
use crate::common::metrics::{http_get_from, sum_series};
use crate::common::work_dir::{WorkDir, service};

#[test]
fn a_reload_changes_the_level_and_events_stay_the_same() {
    let dir = WorkDir::new();
    let mut server = Server::start();
    let api = service("api", [&server]);
    let hawser = dir.start(Driver::Uring, &api);
    let reload = |level: &str| {
        dir.configure(&format!("log-level = \"{level}\"\n{api}"));
        dir.control("reload").success();
    };
    hawser.wait_until_ready([&server]);
    assert!(hawser.events().iter().all(|event| event.text("level") != "DEBUG"));

    reload("warn,hawser::probe=debug");
    let answer = wait_for_named(&hawser, "probe_answered");
    assert_says(answer.text("message"), &[&server.address.to_string(), "passed"]);
    assert!(hawser.events_named("reloaded").is_empty());
    let events = dir.control("events --json").success();
    assert!(events.contains("reloaded") && !events.contains("probe_answered"), "{events}");

    reload("debug");
    Session::open(hawser.address()).assert_works();
    server.kill();
    assert_new_client_is_reset(hawser.address());
    hawser.wait_for_event("a line about the dial", WAIT_TIMEOUT, |event| {
        event.is("hint") && event.text("message").contains("could not be dialled")
    });
}

#[test]
fn a_mistyped_level_is_refused() {
    let output = WorkDir::new().run("check --log-level verbose").failure(2);
    assert_says(&output, &["--log-level", "give error, warn, info or debug"]);
}

#[test]
fn the_lines_that_a_blocked_log_loses_are_counted() {
    let dir = WorkDir::new();
    let server = Server::start();
    let metrics = RefusingPort::on_loopback();
    let services: String = (0..64).map(|index| service(&format!("s{index}"), [&server])).collect();
    dir.configure(&format!(
        "probe-interval = \"100ms\"\nmetrics = \"{}\"\n{services}",
        metrics.address
    ));
    let (_unread, log) = UnixStream::pair().unwrap();
    let mut command = dir.command("run --config hawser.toml --control control --log-level debug");
    command.stderr(OwnedFd::from(log));
    let _hawser = Process::spawn(command);

    wait_until("hawser to start", WAIT_TIMEOUT, || dir.path("control").exists());
    wait_until("a dropped line", 3 * WAIT_TIMEOUT, || {
        let text = http_get_from(metrics.address, "/metrics").1;
        sum_series(&text, "hawser_log_dropped_total") > Some(0.0)
    });
}
