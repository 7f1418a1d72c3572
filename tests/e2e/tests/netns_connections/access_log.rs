//! `--access-log`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpStream};
use std::process::Stdio;
use std::thread;
use std::time::Instant;

use hawser_e2e::{
    Ending, HawserExt, Link, RefusingPort, Server, assert_new_client_is_reset, on_both_drivers,
    proxy,
};
use hawser_rig::{
    Driver, HawserBuilder, Upgradable, WAIT_TIMEOUT, command, hawser_binary, run, wait_for,
    wait_until,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::common::log::wait_for_named;
use crate::common::metrics::{http_get, sum_series};
use crate::{LINK_GREETING_BYTES, config, json_lines, roll_back};

on_both_drivers!(each_connection_has_one_line_that_says_how_it_ended);

const DROPPED: &str = "hawser_access_log_dropped_total";

fn with_output(builder: HawserBuilder, output: impl Into<Stdio>) -> HawserBuilder {
    let mut launcher = command(hawser_binary());
    launcher.stdout(output);
    builder.launcher(launcher)
}

fn lines_in(log: &NamedTempFile) -> Vec<Value> {
    let text = fs::read_to_string(log).unwrap();
    json_lines(&text[..text.rfind('\n').map_or(0, |end| end + 1)])
}

#[track_caller]
fn wait_for_line(log: &NamedTempFile, client: SocketAddr) -> Value {
    wait_for(&format!("the line of {client}"), WAIT_TIMEOUT, || {
        lines_in(log).into_iter().find(|line| line["client"] == client.to_string())
    })
}

fn client_of(link: &Link) -> SocketAddr {
    link.client.stream.local_addr().unwrap()
}

fn each_connection_has_one_line_that_says_how_it_ended(driver: Driver) {
    let mut server = Server::start();
    let backend = server.address.to_string();
    let log = NamedTempFile::new().unwrap();
    let builder = with_output(proxy(driver, [], ""), log.reopen().unwrap());
    let hawser = Upgradable::start(builder, &config(server.address, ""));
    let ending_of = |client| wait_for_line(&log, client)["ended"].clone();

    // This connection begins before the log is on, and outlives a rollback and an upgrade.
    let mut link = Link::open(hawser.address());
    let opened_by = Instant::now();
    link.client.transfer(&mut link.server, 1000);
    hawser.configure(&config(server.address, "access-log = true"));
    hawser.reload();
    roll_back(&hawser);
    link.server.transfer(&mut link.client, 8 << 20);
    hawser.upgrade();
    link.assert_works();
    let least_duration = opened_by.elapsed().as_secs_f64();
    link.client.half_close();
    link.server.half_close();
    assert_eq!(link.client.read_to_end(), Ending::Fin);
    let line = wait_for_line(&log, client_of(&link));
    for (field, expected) in [
        ("event", json!("connection")),
        ("service", json!("default")),
        ("backend", json!(backend)),
        ("bytes_from_client", json!(LINK_GREETING_BYTES + 1100)),
        ("bytes_from_backend", json!((8 << 20) + 100)),
        ("ended", json!("closed")),
    ] {
        assert_eq!(line[field], expected, "{line}");
    }
    assert!(line["duration_seconds"].as_f64().unwrap() >= least_duration, "{line}");

    let link = Link::open(hawser.address());
    let client = client_of(&link);
    link.client.reset();
    assert_eq!(ending_of(client), "client");

    let link = Link::open(hawser.address());
    let client = client_of(&link);
    link.server.reset();
    assert_eq!(ending_of(client), "backend");

    let link = Link::open(hawser.address());
    run(&mut hawser.control(["evict", "--force", &backend]));
    assert_eq!(ending_of(client_of(&link)), "evicted");
    run(&mut hawser.control(["enable", &backend]));

    let link = wait_for("the backend", WAIT_TIMEOUT, || Link::try_open(hawser.address()).ok());
    hawser.configure(&config(server.address, "access-log = true\nidle-timeout = '100ms'"));
    hawser.reload();
    assert_eq!(ending_of(client_of(&link)), "idle");

    server.kill();
    assert_new_client_is_reset(hawser.address());
    let lines = wait_for("the failed dial", WAIT_TIMEOUT, || {
        Some(lines_in(&log)).filter(|lines| lines.last().unwrap()["ended"] == "dial_failed")
    });
    assert_eq!(lines.last().unwrap()["backend"], Value::Null);
    assert!(lines.iter().all(|line| line["client"].is_string()), "{lines:?}");
    assert_eq!(lines.iter().filter(|line| line["ended"] != "dial_failed").count(), 5);
    assert!(hawser.events_named("connection").is_empty());
}

#[test]
fn the_connections_that_a_stop_resets_are_logged_before_the_exit() {
    let server = Server::start();
    let log = NamedTempFile::new().unwrap();
    let builder = proxy(Driver::Uring, [&server], "--listen [::1]:0 --probe none --access-log");
    let hawser = with_output(builder, log.reopen().unwrap()).start();
    let links: Vec<_> = (0..100).map(|_| Link::open(hawser.address())).collect();
    let reset = Link::open(hawser.address());
    let client = client_of(&reset);
    reset.client.reset();
    assert_eq!(wait_for_line(&log, client)["ended"], "client");

    hawser.terminate();
    wait_for_named(&hawser, "stopping");
    hawser.stop_cleanly();

    let stopped = lines_in(&log).into_iter().filter(|line| line["ended"] == "stopping");
    assert_eq!(stopped.count(), links.len());
}

/// A client that finds no backend is the cheapest way to a line. It also leaves nothing in TIME_WAIT.
fn end_connections(address: SocketAddr, count: usize) {
    for _ in 0..count {
        let _ = TcpStream::connect(address).and_then(|mut client| client.read(&mut [0]));
    }
}

#[test]
fn a_blocked_access_log_drops_and_counts_its_own_lines_and_stops_nothing_else() {
    let backend = RefusingPort::on_loopback();
    let (reader, writer) = io::pipe().unwrap();
    let builder = proxy(Driver::Uring, [], "--probe none --access-log --metrics 127.0.0.1:0");
    let hawser = with_output(builder.backends([backend.address]), writer).start();
    let metric = |name| sum_series(&http_get(&hawser, "/metrics").1, name).unwrap() as usize;

    let mut ended = 0;
    while metric(DROPPED) == 0 {
        assert!(ended < 100_000, "no line was dropped");
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| end_connections(hawser.address(), 250));
            }
        });
        ended += 8 * 250;
    }
    kill_process(Pid::from_raw(hawser.id() as i32).unwrap(), Signal::HUP).unwrap();
    wait_for_named(&hawser, "reloaded");

    let dropped = metric(DROPPED);
    let mut lines = BufReader::new(reader).lines();
    for _ in 0..ended - dropped {
        assert_eq!(json_lines(&lines.next().unwrap().unwrap())[0]["ended"], "dial_failed");
    }
    assert_eq!(wait_for_named(&hawser, "access_log_dropped").number("lines"), dropped as u64);
    hawser.stop_cleanly();
    assert!(lines.next().is_none());
}

#[test]
fn a_failed_write_is_counted_and_named() {
    let backend = RefusingPort::on_loopback();
    let builder = proxy(Driver::Uring, [], "--probe none --access-log --metrics 127.0.0.1:0");
    let full = File::options().write(true).open("/dev/full").unwrap();
    let hawser = with_output(builder.backends([backend.address]), full).start();

    end_connections(hawser.address(), 10);

    let warning = wait_for_named(&hawser, "access_log_dropped");
    assert!(warning.text("reason").contains("cannot be written"), "{warning:?}");
    wait_until("every line to be counted", WAIT_TIMEOUT, || {
        sum_series(&http_get(&hawser, "/metrics").1, DROPPED) == Some(10.0)
    });
}
