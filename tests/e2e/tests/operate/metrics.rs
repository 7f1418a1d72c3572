//! `--metrics` and `--max-connections`.

use std::net::TcpListener;

use hawser_e2e::{HawserExt, Probes, Server, Session, assert_new_client_is_reset, on_both_drivers};
use hawser_rig::{Driver, Hawser, WAIT_TIMEOUT, wait_until};

use crate::common::command::assert_says;
use crate::common::log::wait_for_named;
use crate::common::metrics::{http_get, sum_series};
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
fn a_busy_metrics_port_names_its_own_flag() {
    let dir = WorkDir::new();
    let server = Server::start();
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    dir.configure(&service("api", [&server]));
    let run = format!("run --config hawser.toml --metrics {}", busy.local_addr().unwrap());
    assert_says(&dir.control(&run).failure(1), &["already in use; give --metrics a free port"]);
    assert!(!dir.path("control").exists(), "a failed start left its socket behind");
}

fn clients_beyond_the_limit_are_turned_away(driver: Driver) {
    let dir = WorkDir::new();
    let server = Server::start();
    let hawser = dir.start(driver, &format!("max-connections = 3\n{}", service("a", [&server])));
    let mut sessions: Vec<_> = (0..3).map(|_| Session::open(hawser.address())).collect();
    assert_new_client_is_reset(hawser.address());
    assert_says(wait_for_named(&hawser, "refusing").text("message"), &["--max-connections"]);
    for session in &mut sessions {
        session.assert_works();
    }
    sessions.pop();
    wait_until("room for a client", WAIT_TIMEOUT, || Session::try_open(hawser.address()).is_ok());
}
