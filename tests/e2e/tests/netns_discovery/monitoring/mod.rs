//! The shipped alerts and dashboard, on a real Prometheus that scrapes two hawsers through faults.

mod prometheus;

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use hawser_e2e::{HawserExt, RefusingPort, Server, Session, assert_new_client_is_reset};
use hawser_rig::{Hawser, WAIT_TIMEOUT, wait_until};
use serde_json::Value;

use self::prometheus::{Prometheus, firing};
use crate::common::command::assert_says;
use crate::common::metrics::metrics_address;
use crate::common::work_dir::WorkDir;
use crate::{LONG_TIMEOUT, Node, address, on_a_node, publish, wait_for_list};

fn read_shipped(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy").join(name))
        .unwrap()
}

struct Fleet {
    servers: [Server; 3],
    nodes: [(WorkDir, Hawser); 2],
    prometheus: Prometheus,
    /// This is configured and never answers, like the API port of an etcd-only server.
    fallback: RefusingPort,
}

impl Fleet {
    fn start(node: &Node) -> Self {
        let servers: [Server; 3] = node.apiservers();
        let fallback = RefusingPort::at(address(9));
        let list = servers.each_ref().map(|server| server.address);
        publish(&servers, 1, &list);
        let flags = format!(
            "--listen 127.0.0.1:0 --discover --metrics 127.0.0.1:0 --max-connections 10 --backend {}",
            fallback.address
        );
        let nodes = [WorkDir::new(), WorkDir::new()].map(|dir| {
            let hawser = dir.launch(node.hawser([&servers[0]], &flags));
            wait_for_list(&hawser, &list);
            hawser.wait_until_ready(&servers);
            hawser.wait_for_state(fallback.address, "down", WAIT_TIMEOUT);
            (dir, hawser)
        });
        let targets = nodes.each_ref().map(|(_, hawser)| metrics_address(hawser));
        Self { servers, prometheus: Prometheus::start(&node.host, &targets), nodes, fallback }
    }
}

fn backend_label(address: SocketAddr) -> String {
    format!(r#"backend="{address}""#)
}

#[test]
#[ignore = "needs root, ip, nft and prometheus"]
fn a_server_that_dies_and_is_unlisted_keeps_its_alert_until_it_returns() {
    on_a_node(|node| {
        let Fleet { mut servers, nodes, prometheus, fallback } = Fleet::start(node);
        let list = servers.each_ref().map(|server| server.address);
        let dead = backend_label(list[2]);
        // The usual number of servers is a median, so it needs a history longer than the fault.
        prometheus.wait_for("count_over_time(service:hawser_ready_backends:median[1d]) >= 15");

        servers[2].kill();
        prometheus.wait_for_alert("HawserFewerBackends", r#"service="default""#);
        for (_, hawser) in &nodes {
            hawser.wait_for_state(list[2], "down", WAIT_TIMEOUT);
        }
        publish(&servers[..2], 2, &list[..2]);
        prometheus.wait_for(&format!("absent(hawser_backend_state{{{dead}}})"));
        prometheus.wait_for(&format!("sum(hawser_backend_failed{{{dead}}}) == 2"));
        prometheus.wait_for_alert("HawserBackendFailing", &dead);
        let (dir, _) = &nodes[0];
        assert_eq!(dir.status()["services"][0]["failed"][0]["address"], list[2].to_string());
        let table = dir.control("status").success();
        assert_says(&table, &[&format!("{} became down", list[2]), "no longer listed"]);

        servers[2].listen();
        publish(&servers, 3, &list);
        prometheus.wait_for_end_of_alert("HawserBackendFailing", &dead);
        prometheus.wait_for_end_of_alert("HawserFewerBackends", "");
        let false_alert = firing("HawserBackendFailing", &backend_label(fallback.address));
        assert_eq!(prometheus.query(&format!("max_over_time({false_alert}[1h])")).len(), 0);
    });
}

#[test]
#[ignore = "needs root, ip, nft and prometheus"]
fn the_faults_of_one_node_fire_their_alerts() {
    on_a_node(|node| {
        let Fleet { mut servers, nodes, prometheus, fallback: _fallback } = Fleet::start(node);
        let (dir, hawser) = &nodes[0];
        let instance = format!(r#"instance="{}""#, metrics_address(hawser));

        let sessions: Vec<_> = (0..9).map(|_| Session::open(hawser.address())).collect();
        prometheus.wait_for_alert("HawserNearConnectionLimit", &instance);
        drop(sessions);

        let backend = servers[1].address;
        dir.control(&format!("drain {backend}")).success();
        prometheus.wait_for_alert("HawserBackendDrained", &backend_label(backend));
        for _ in 0..4 {
            dir.control(&format!("evict {backend}")).success();
            dir.control(&format!("enable {backend}")).success();
        }
        prometheus.wait_for_alert("HawserEvictingOften", &instance);
        prometheus.wait_for_end_of_alert("HawserBackendDrained", "");

        for server in &mut servers {
            server.kill();
        }
        assert_new_client_is_reset(hawser.address());
        prometheus.wait_for_alert("HawserDialsFailing", &instance);
        prometheus.wait_for_alert("HawserNoUsableBackend", &instance);

        hawser.kill();
        prometheus.wait_for_alert("HawserDown", &instance);
    });
}

#[test]
#[ignore = "needs root, ip, nft and prometheus"]
fn every_query_of_the_dashboard_gives_a_number() {
    on_a_node(|node| {
        let fleet = Fleet::start(node);
        let _session = Session::open(fleet.nodes[0].1.address());
        let dashboard: Value = serde_json::from_str(&read_shipped("dashboard.json")).unwrap();

        let panels = dashboard["panels"].as_array().unwrap();
        let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
        let queries: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
        assert!(!queries.is_empty());
        for query in queries {
            let query = query.replace("$job", "hawser").replace("$service", ".*");
            let query = query.replace("$__rate_interval", "10m");
            wait_until(&query, LONG_TIMEOUT, || {
                let series = fleet.prometheus.query(&query);
                !series.is_empty() && series.iter().all(|series| series["value"][1] != "NaN")
            });
        }

        // The first variable chooses the data source.
        for variable in &dashboard["templating"]["list"].as_array().unwrap()[1..] {
            let arguments = variable["query"].as_str().unwrap().strip_prefix("label_values(");
            let (metric, label) =
                arguments.unwrap().trim_end_matches(')').split_once(", ").unwrap();
            assert!(fleet.prometheus.query(metric)[0]["metric"][label].is_string(), "{variable}");
        }
    });
}
