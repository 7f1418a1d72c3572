//! `status`, `events` and `--observe`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use hawser_e2e::{HawserExt, Pki, RefusingPort, Server, Session, proxy, server_at};
use hawser_rig::{Driver, Process, WAIT_TIMEOUT, wait_until};
use serde_json::{Value, json};

use crate::common::command::{assert_says, run_to_exit};
use crate::common::log::wait_for_named;
use crate::common::work_dir::{WorkDir, service};

#[test]
fn status_shows_each_backend_and_why() {
    let dir = WorkDir::new();
    let [good, mut bad] = [Server::start(), Server::start()];
    bad.kill();
    let hawser = dir.start(Driver::Epoll, &service("api", [&bad, &good]));
    hawser.wait_until_ready([&good]);
    let _session = Session::open(hawser.address());
    wait_until("the refusal", WAIT_TIMEOUT, || dir.backend(bad.address)["state"] == "down");

    let status = dir.status();
    assert_eq!((&status["pid"], &status["driver"]), (&json!(hawser.id()), &json!("epoll")));
    let api = &status["services"][0];
    let port =
        json!({"address": hawser.address(), "listening": true, "shared": false, "bypassing": 0});
    assert_eq!(api["ports"], json!([port]));
    let best = &api["backends"][0];
    assert_eq!(best["address"], good.address.to_string());
    assert_eq!((&best["connections"], &best["source"]), (&json!(1), &json!("configured")));
    assert!(best["latency_seconds"].as_f64().unwrap() > 0.0);

    let table = dir.control("status").success();
    assert_says(&table, &["on epoll, 1 connection\n", &format!("api on {}", hawser.address())]);
    assert_says(&table, &[&format!("{}  down", bad.address), "refused"]);
    assert!(!table.contains('\x1b'), "colour in a pipe");
}

#[test]
fn watch_goes_on_reporting() {
    let dir = WorkDir::new();
    let server = Server::start();
    let hawser = dir.start(Driver::Uring, &service("api", [&server]));
    let mut command = dir.command("status --watch --json --control control");
    command.stdout(Stdio::piped());
    let watch = Process::spawn(command);
    let lines = BufReader::new(watch.child().stdout.take().unwrap()).lines().take(30);
    let mut reports = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(reports.next().unwrap()["connections"], 0);
    let _session = Session::open(hawser.address());
    assert!(reports.any(|status| status["connections"] == 1));
}

#[test]
fn events_give_the_evidence_for_an_eviction_and_for_a_hold() {
    let dir = WorkDir::new();
    let mut servers = [Server::start(), Server::start()];
    let hawser = dir.start(Driver::Uring, &service("api", &servers));
    hawser.wait_until_ready(&servers);
    let first = Session::open(hawser.address());
    server_at(&mut servers, first.backend).freeze();
    hawser.wait_for_eviction(first.backend);
    let second = Session::open(hawser.address());
    server_at(&mut servers, second.backend).freeze();
    hawser.wait_for_event("a hold", WAIT_TIMEOUT, |event| event.is_about("held", second.backend));

    let events = dir.control("events").success();
    let evicted = format!("{} evicted: ", first.backend);
    let eviction = events.lines().find(|line| line.contains(&evicted)).expect(&events);
    assert_says(eviction, &["silent for", &second.backend.to_string(), "1 connection reset"]);
    assert_says(&events, &[&format!("{} keeps its connections: ", second.backend)]);
    let events = dir.control("events --json").success();
    let mut events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let eviction = events.find(|event| event["event"] == "evicted").unwrap();
    assert_eq!(
        (&eviction["service"], &eviction["backend"]),
        (&json!("api"), &json!(first.backend))
    );
}

#[test]
fn an_observer_opens_no_listener_and_logs_what_it_would_do() {
    let dir = WorkDir::new();
    let port = RefusingPort::on_loopback();
    let [mut used, mut other] = [Server::start(), Server::start()];
    other.kill();
    let flags = format!("--observe --probe http --listen {}", port.address);
    let hawser = dir.launch(proxy(Driver::Uring, [&used, &other], &flags));
    hawser.wait_until_ready([&used]);
    other.listen();
    hawser.wait_until_ready([&other]);
    used.freeze();
    assert_eq!(wait_for_named(&hawser, "would_evict").text("backend"), used.address.to_string());
    assert!(TcpStream::connect(port.address).is_err());
    assert!(!hawser.events().iter().any(|event| event.is("listening") || event.is("evicted")));
    assert_says(&dir.control("status").success(), &["observing only"]);
}

#[test]
fn a_servers_control_characters_reach_neither_log_nor_terminal() {
    let dir = WorkDir::new();
    let pki = Pki::default();
    let server = pki.apiserver();
    let check = format!("[-]odd\x1b[2J\x07\r\u{9b}\u{202e}{} failed\n", "x".repeat(5000));
    server.set_path("/readyz", 500, &check);
    let flags = proxy(Driver::Uring, [&server], "--listen 127.0.0.1:0").args(pki.flags());
    let hawser = dir.launch(flags);
    hawser
        .wait_for_event("the server's words", WAIT_TIMEOUT, |e| e.text("message").contains("odd"));
    let mut doctor = dir.command("doctor --listen 127.0.0.1:0 --backend");
    doctor.arg(server.address.to_string()).args(pki.flags());

    for text in [
        hawser.events().iter().map(|event| format!("{}\n", event.text("message"))).collect(),
        dir.control("status").success(),
        dir.control("events").success(),
        run_to_exit(doctor).failure(1),
    ] {
        assert_says(&text, &["odd"]);
        assert!(text.chars().all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic()), "{text:?}");
        assert!(text.lines().all(|line| line.len() < 1000), "{text}");
    }
}

#[test]
fn the_socket_file_is_private_outlasts_a_crash_and_goes_with_a_stop() {
    let dir = WorkDir::new();
    let server = Server::start();
    dir.start(Driver::Epoll, &service("api", [&server])).kill();
    assert_says(&dir.control("status").failure(1), &["check that it is running"]);
    let hawser = dir.start(Driver::Epoll, &service("api", [&server]));
    assert_eq!(fs::metadata(dir.path("control")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_says(&dir.control("run --config hawser.toml").failure(1), &["its own --control"]);
    assert_eq!(dir.status()["pid"], hawser.id());
    hawser.stop_cleanly();
    assert!(!dir.path("control").exists());
}

#[test]
fn status_marks_where_new_connections_go_and_lists_a_drained_backend_last() {
    for (balance, marked) in [("affinity", 1), ("round-robin", 2)] {
        let dir = WorkDir::new();
        let servers = [Server::start(), Server::start(), Server::start()];
        let down = RefusingPort::on_loopback();
        let flags = format!("--listen 127.0.0.1:0 --probe http --balance {balance}");
        let hawser = dir.launch(proxy(Driver::Uring, &servers, &flags).backends([down.address]));
        hawser.wait_until_ready(&servers);
        let drained = Session::open(hawser.address()).backend;
        dir.control(&format!("drain {drained} --for 1h")).success();

        // A late probe on a busy machine can change the choice for a moment.
        wait_until("the marks to match the traffic", WAIT_TIMEOUT, || {
            let table = dir.control("status").success();
            let rows: Vec<_> = table.lines().filter(|line| line.ends_with("configured")).collect();
            assert_says(rows[3], &[&format!("  {drained} ")]);
            let reached = Session::open(hawser.address()).backend;
            rows.iter().filter(|row| row.starts_with('*')).count() == marked
                && table.contains(&format!("* {reached} "))
        });
    }
}

#[test]
fn status_gives_each_tests_own_latency() {
    let dir = WorkDir::new();
    let pki = Pki::default();
    let server = pki.apiserver();
    server.hang_path("/readyz");
    let flags = proxy(Driver::Uring, [&server], "--listen 127.0.0.1:0").args(pki.flags());
    let _hawser = dir.launch(flags);
    let has = |field: &str| dir.backend(server.address)[field].is_f64();
    wait_until("a heartbeat", WAIT_TIMEOUT, || has("heartbeat_seconds"));
    assert!(!has("readiness_seconds"));
    server.restore_path("/readyz");
    wait_until("readiness", 2 * WAIT_TIMEOUT, || has("readiness_seconds"));
}

#[test]
fn status_shows_what_a_reload_could_not_apply_until_the_file_is_corrected() {
    let dir = WorkDir::new();
    let server = Server::start();
    let api = service("api", [&server]);
    let _hawser = dir.start(Driver::Uring, &format!("workers = 1\n{api}"));

    dir.configure(&format!("workers = 2\n{api}"));
    dir.control("reload").success();
    dir.configure(&format!("wokers = 2\n{api}"));
    dir.control("reload").failure(1);
    let table = dir.control("status").success();
    assert_says(&table, &["change of workers is not applied", "last reload failed", "wokers"]);

    dir.configure(&format!("workers = 1\n{api}"));
    dir.control("reload").success();
    assert_eq!(dir.status()["warnings"], json!([]));
}
