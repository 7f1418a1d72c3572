//! The released interfaces that only `--node` shows. See `compat/fixtures/README.md`.

#[path = "compat/exposition.rs"]
mod exposition;
#[path = "compat/fixture.rs"]
mod fixture;

use std::fs;

use hawser_rig::{Driver, Hawser, Network, WAIT_TIMEOUT};
use serde_json::json;
use tempfile::TempDir;

use crate::exposition::scrape;
use crate::fixture::Fixture;

const METRICS: Fixture = Fixture { name: "metrics-node", varying: &[] };

#[test]
#[ignore = "needs root, ip and nft"]
fn a_node_keeps_the_metrics_of_the_built_in_balancer() {
    let host = Network::new().host();
    let start = |distribution: &str, server_port: u16| {
        let directory = TempDir::new().unwrap();
        let config = directory.path().join("config.yaml");
        fs::write(&config, format!("server: https://127.0.0.2:{server_port}\n")).unwrap();
        let builder = Hawser::builder(Driver::Uring).in_host(&host);
        let builder = builder.args(["--node", distribution, "--role", "agent"]);
        let builder = builder.args(["--metrics", "127.0.0.1:0"]).arg("--node-config").arg(config);
        let builder = builder.arg("--data-dir").arg(directory.path());
        (builder.arg("--state-dir").arg(directory.path()).spawn(), directory)
    };

    METRICS.check_eventually(|| {
        let mut metrics = json!({});
        for (distribution, server_port) in [("rke2", 9345), ("k3s", 6443)] {
            let (hawser, _directory) = start(distribution, server_port);
            let event =
                hawser.wait_for_event("the metrics", WAIT_TIMEOUT, |event| event.is("metrics"));
            let scraped = host.enter(|| scrape(event.text("address").parse().unwrap()));
            for (name, metric) in scraped.as_object().unwrap() {
                if name.starts_with(distribution) {
                    metrics[name] = metric.clone();
                }
            }
            hawser.stop();
        }
        metrics
    });
}
