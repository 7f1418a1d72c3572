//! `--metrics` and `--max-connections`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use flate2::read::GzDecoder;
use hawser_e2e::{
    HawserExt, Probes, RefusingPort, Server, Session, assert_new_client_is_reset, on_both_drivers,
    proxy,
};
use hawser_rig::{Driver, Hawser, Upgradable, WAIT_TIMEOUT, wait_until};
use serde_json::json;

use crate::common::command::assert_says;
use crate::common::log::wait_for_named;
use crate::common::metrics::{http_get, metrics_address, sum_series};
use crate::common::work_dir::{WorkDir, service};

const METRICS: &str = "metrics = \"127.0.0.1:0\"\n";

on_both_drivers!(series_follow_the_traffic, clients_beyond_the_limit_are_turned_away);

#[track_caller]
fn wait_for_sum(hawser: &Hawser, prefix: &str, value: f64) {
    let is_so = || sum_series(&http_get(hawser, "/metrics").1, prefix) == Some(value);
    wait_until(&format!("{prefix} to be {value}"), WAIT_TIMEOUT, is_so);
}

fn series_follow_the_traffic(driver: Driver) {
    let dir = WorkDir::new();
    let server = Server::start();
    let hawser = dir.start(driver, &format!("{METRICS}{}", service("api", [&server])));
    let mut session = Session::open(hawser.address());
    session.assert_works();
    let labels = format!("service=\"api\",backend=\"{}\"", server.address);
    wait_for_sum(&hawser, &format!("hawser_backend_state{{{labels},state=\"ready\"}}"), 1.0);
    wait_for_sum(&hawser, &format!("hawser_backend_connections{{{labels}}}"), 1.0);
    wait_for_sum(&hawser, "hawser_connections_total", 1.0);
    wait_for_sum(&hawser, "hawser_dial_duration_seconds_count", 1.0);
    let greeting_and_echo = 1 + format!("{}\n", server.address).len() + 2 * 8;
    wait_for_sum(&hawser, "hawser_relayed_bytes_total", greeting_and_echo as f64);

    dir.control(&format!("evict {} --force", server.address)).success();
    wait_for_sum(&hawser, "hawser_resets_total{service=\"api\",cause=\"evicted\"}", 1.0);
    wait_for_sum(&hawser, "hawser_backend_withheld", 1.0);
    wait_for_sum(&hawser, "hawser_connections ", 0.0);
}

#[test]
fn series_of_a_removed_backend_or_service_go_away() {
    let dir = WorkDir::new();
    let [a, b, c] = [Server::start(), Server::start(), Server::start()];
    let file = format!("{METRICS}{}{}", service("api", [&a, &b]), service("old", [&c]));
    let hawser = dir.start(Driver::Uring, &file);
    hawser.wait_until_ready([&a, &b, &c]);
    let removed = format!("\"{}\"", b.address);
    let going = [&*removed, "service=\"old\""];
    assert_says(&http_get(&hawser, "/metrics").1, &going);
    dir.configure(&format!("{METRICS}{}", service("api", [&a])));
    dir.control("reload").success();
    wait_until("the series to go", 2 * WAIT_TIMEOUT, || {
        let metrics = http_get(&hawser, "/metrics").1;
        metrics.contains(&a.address.to_string()) && !going.iter().any(|it| metrics.contains(it))
    });
}

#[test]
fn readyz_follows_the_backends_and_livez_does_not() {
    let dir = WorkDir::new();
    let server = Server::start();
    server.set_probes(Probes::Fail(500));
    let hawser = dir.start(Driver::Uring, &format!("{METRICS}{}", service("api", [&server])));
    hawser.wait_for_state(server.address, "not-ready", WAIT_TIMEOUT);
    assert_eq!(http_get(&hawser, "/readyz"), (503, "api has no ready backend\n".to_owned()));
    wait_until("/livez to pass", WAIT_TIMEOUT, || http_get(&hawser, "/livez").0 == 200);
    assert_eq!(http_get(&hawser, "/drain").0, 404);
    server.set_probes(Probes::Answer);
    wait_until("/readyz to pass", WAIT_TIMEOUT, || http_get(&hawser, "/readyz").0 == 200);
}

#[test]
fn readyz_passes_without_probes() {
    let dir = WorkDir::new();
    let server = Server::start();
    let file = format!("{METRICS}{}", service("api", [&server]).replace("http", "none"));
    let hawser = dir.start(Driver::Uring, &file);
    wait_until("/readyz to pass", WAIT_TIMEOUT, || http_get(&hawser, "/readyz").0 == 200);
}

#[test]
fn a_busy_metrics_port_stops_no_traffic_and_is_taken_once_it_is_free() {
    let dir = WorkDir::new();
    let server = Server::start();
    let port = RefusingPort::on_loopback();
    let other_program = port.listen(1);
    let file = format!("metrics = \"{}\"\n{}", port.address, service("api", [&server]));
    let hawser = dir.start(Driver::Uring, &file);
    Session::open(hawser.address()).assert_works();
    let words = ["already in use; give --metrics a free port"];
    assert_says(wait_for_named(&hawser, "metrics_unavailable").text("message"), &words);
    assert_says(&dir.control("status").success(), &words);

    drop(other_program);
    assert_eq!(http_get(&hawser, "/metrics").0, 200);
    assert_eq!(dir.status()["warnings"], json!([]));
}

#[test]
fn a_metrics_address_that_the_host_lacks_stops_neither_traffic_nor_an_upgrade() {
    let server = Server::start();
    let flags = "--listen 127.0.0.1:0 --metrics 192.0.2.1:9464";
    let hawser = Upgradable::start(proxy(Driver::Uring, [&server], flags), "");
    let mut session = Session::open(hawser.address());
    hawser.upgrade();
    session.assert_works();
    assert_says(hawser.status()["warnings"][0].as_str().unwrap(), &["192.0.2.1:9464"]);
}

#[test]
fn metrics_are_compressed_only_for_a_client_that_accepts_gzip() {
    let dir = WorkDir::new();
    let server = Server::start();
    let hawser = dir.start(Driver::Uring, &format!("{METRICS}{}", service("api", [&server])));
    for (accepted, is_compressed) in [
        ("gzip", true),
        ("zstd, GZip;q=0.5", true),
        ("gzip; q=0.0, identity", false),
        ("identity", false),
    ] {
        let mut stream = TcpStream::connect(metrics_address(&hawser)).unwrap();
        let request = format!("GET /metrics HTTP/1.0\r\nAccept-Encoding: {accepted}\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let mut reply = BufReader::new(stream);
        let head = (&mut reply).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head: Vec<_> = head.collect();
        assert_eq!(head.contains(&"content-encoding: gzip".to_owned()), is_compressed, "{head:?}");
        let body: Box<dyn Read> =
            if is_compressed { Box::new(GzDecoder::new(reply)) } else { Box::new(reply) };
        assert_says(&io::read_to_string(body).unwrap(), &["hawser_build_info{"]);
    }
}

fn clients_beyond_the_limit_are_turned_away(driver: Driver) {
    let dir = WorkDir::new();
    let server = Server::start();
    let file = format!("{METRICS}max-connections = 3\n{}", service("a", [&server]));
    let hawser = dir.start(driver, &file);
    let mut sessions: Vec<_> = (0..3).map(|_| Session::open(hawser.address())).collect();
    assert_new_client_is_reset(hawser.address());
    assert_says(wait_for_named(&hawser, "refusing").text("message"), &["--max-connections"]);
    wait_for_sum(&hawser, "hawser_refused_connections_total", 1.0);
    for session in &mut sessions {
        session.assert_works();
    }
    sessions.pop();
    wait_until("room for a client", WAIT_TIMEOUT, || Session::try_open(hawser.address()).is_ok());
}
