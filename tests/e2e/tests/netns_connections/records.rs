//! `hawser connections`, and each backend's totals.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::time::Instant;

use hawser_e2e::{Link, RefusingPort, Server, SilentPort, on_both_drivers, proxy};
use hawser_rig::{Driver, Network, Upgradable, WAIT_TIMEOUT, run, wait_for, wait_until};
use serde_json::Value;

use crate::common::metrics::{http_get, sum_series};
use crate::{LINK_GREETING_BYTES, config, open_connections, roll_back};

on_both_drivers!(ages_bytes_and_totals_outlive_a_reload_a_rollback_and_an_upgrade,);

/// Returns the backend's connections, the bytes from its clients, and the bytes from it.
fn totals(hawser: &Upgradable) -> [u64; 3] {
    let backend = &hawser.status()["services"][0]["backends"][0];
    ["connections_total", "bytes_from_client_total", "bytes_from_backend_total"]
        .map(|field| backend[field].as_u64().unwrap())
}

fn ages_bytes_and_totals_outlive_a_reload_a_rollback_and_an_upgrade(driver: Driver) {
    const BULK_BYTES: u64 = 4 << 20;
    let server = Server::start();
    let builder = proxy(driver, [], "--metrics 127.0.0.1:0");
    let hawser = Upgradable::start(builder, &config(server.address, ""));
    let mut link = Link::open(hawser.address());
    let opened_by = Instant::now();
    link.server.transfer(&mut link.client, BULK_BYTES as usize);
    Link::open(hawser.address()).assert_works();
    let mut expected = [2, 2 * LINK_GREETING_BYTES + 100, BULK_BYTES + 100];
    wait_until("the open connection's bytes", WAIT_TIMEOUT, || totals(&hawser) == expected);

    link.assert_works();
    hawser.configure(&config(server.address, "source = '127.0.0.2'"));
    hawser.reload();
    roll_back(&hawser);
    link.assert_works();
    let least_age = opened_by.elapsed().as_secs_f64() - 0.001;
    hawser.upgrade();
    hawser.upgrade();

    let [open] = &open_connections(&hawser)[..] else { panic!("not one connection") };
    let client = link.client.stream.local_addr().unwrap().to_string();
    assert_eq!(open["service"], "default");
    assert_eq!(open["client"], client);
    assert_eq!(open["backend"], server.address.to_string());
    assert_eq!(open["bytes_from_client"], LINK_GREETING_BYTES + 200);
    assert_eq!(open["bytes_from_backend"], BULK_BYTES + 200);
    assert!(open["age_seconds"].as_f64().unwrap() >= least_age, "{open}");
    let table = run(&mut hawser.control(["connections"]));
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row[..3], ["default", &client, &server.address.to_string()], "{table}");

    link.assert_works();
    drop(link);
    expected[1] += 300;
    expected[2] += 300;
    wait_until("the connection to end", WAIT_TIMEOUT, || hawser.status()["connections"] == 0);
    assert_eq!(totals(&hawser), expected);
    let metrics = http_get(&hawser, "/metrics").1;
    let labels = format!(r#"service="default",backend="{}""#, server.address);
    let series = [
        format!("hawser_backend_connections_total{{{labels}}}"),
        format!(r#"hawser_backend_bytes_total{{{labels},from="client"}}"#),
        format!(r#"hawser_backend_bytes_total{{{labels},from="backend"}}"#),
    ];
    assert_eq!(series.map(|name| sum_series(&metrics, &name).unwrap() as u64), expected);
}

#[test]
fn a_client_that_has_no_backend_yet_is_listed_without_one() {
    let backend = SilentPort::on_loopback();
    let hawser = Upgradable::start(proxy(Driver::Uring, [], ""), &config(backend.address, ""));
    let client = TcpStream::connect(hawser.address()).unwrap();

    let open = wait_for("the client", WAIT_TIMEOUT, || open_connections(&hawser).pop());

    assert_eq!(open["client"], client.local_addr().unwrap().to_string());
    assert_eq!([&open["backend"], &open["idle_seconds"]], [&Value::Null; 2]);
    assert_eq!(totals(&hawser), [0; 3]);
}

/// That a worker relays between the steps of a listing is tested in `hawser-dataplane`, on both
/// drivers.
#[test]
#[ignore = "needs root, and 20,000 open files"]
fn nine_thousand_connections_are_each_listed_once() {
    let host = Network::new().host();
    let port = host.enter(RefusingPort::on_loopback);
    let backend = host.enter(|| port.listen(128));
    let builder = proxy(Driver::Uring, [], "").in_host(&host);
    let hawser = Upgradable::start(builder, &config(port.address, ""));
    let address = hawser.address();
    let mut ends = Vec::new();
    host.enter(|| {
        for _ in 0..90 {
            let clients: Vec<_> = (0..100).map(|_| TcpStream::connect(address).unwrap()).collect();
            ends.extend(clients.into_iter().map(|client| (client, backend.accept().unwrap())));
        }
    });

    let listed = open_connections(&hawser);

    assert_eq!(listed.len(), 9000);
    let text = |open: &Value| open["client"].as_str().unwrap().to_owned();
    let clients = ends.iter().map(|(client, _)| client.local_addr().unwrap().to_string());
    assert!(listed.iter().map(text).collect::<BTreeSet<_>>() == clients.collect());
    assert!(listed.iter().map(|open| open["age_seconds"].as_f64()).rev().is_sorted());
}
