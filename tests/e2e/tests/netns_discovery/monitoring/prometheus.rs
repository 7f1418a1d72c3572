//! A real Prometheus with the shipped rules, whose times are shortened to seconds.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use hawser_rig::{Daemon, Host, WAIT_TIMEOUT, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;
use url::form_urlencoded;

use super::read_shipped;
use crate::LONG_TIMEOUT;

const ADDRESS: &str = "127.0.0.1:9090";

pub(super) struct Prometheus {
    _daemon: Daemon,
    _directory: TempDir,
}

impl Prometheus {
    /// Returns once it has scraped every target.
    pub(super) fn start(host: &Host, targets: &[SocketAddr]) -> Self {
        let directory = TempDir::new().unwrap();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["alerts.yaml"],
            "scrape_configs": [{"job_name": "hawser", "static_configs": [{"targets": targets}]}],
        });
        fs::write(directory.path().join("config.yaml"), config.to_string()).unwrap();
        fs::write(directory.path().join("alerts.yaml"), shortened_rules()).unwrap();
        let mut command = host.command("prometheus");
        command.current_dir(directory.path());
        command.args(["--config.file=config.yaml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={ADDRESS}"));
        let daemon = Daemon::spawn("prometheus", command);
        daemon.wait_until_ready(|| {
            try_query("up == 1").is_some_and(|series| series.len() == targets.len())
        });
        Self { _daemon: daemon, _directory: directory }
    }

    /// Returns the series that the query gives now.
    #[track_caller]
    pub(super) fn query(&self, query: &str) -> Vec<Value> {
        try_query(query).unwrap_or_else(|| panic!("Prometheus refused {query}"))
    }

    #[track_caller]
    pub(super) fn wait_for(&self, query: &str) {
        wait_until(query, LONG_TIMEOUT, || !self.query(query).is_empty());
    }

    /// `labels` are further matchers, such as `backend="127.0.0.1:6443"`.
    #[track_caller]
    pub(super) fn wait_for_alert(&self, name: &str, labels: &str) {
        self.wait_for(&firing(name, labels));
    }

    #[track_caller]
    pub(super) fn wait_for_end_of_alert(&self, name: &str, labels: &str) {
        self.wait_for(&format!("absent({})", firing(name, labels)));
    }
}

pub(super) fn firing(name: &str, labels: &str) -> String {
    format!(r#"ALERTS{{alertname="{name}", alertstate="firing", {labels}}}"#)
}

/// The ranges in the expressions are longer than a test, so only the waits have to change.
fn shortened_rules() -> String {
    let mut rules = String::new();
    for line in read_shipped("alerts.yaml").lines() {
        rules += if line.starts_with("    for: ") { "    for: 2s" } else { line };
        rules += "\n";
    }
    rules
}

fn try_query(query: &str) -> Option<Vec<Value>> {
    let query =
        form_urlencoded::Serializer::new(String::new()).append_pair("query", query).finish();
    let mut stream = TcpStream::connect(ADDRESS).ok()?;
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    stream.write_all(format!("GET /api/v1/query?{query} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    let body: Value = serde_json::from_str(reply.split_once("\r\n\r\n")?.1).ok()?;
    body["data"]["result"].as_array().cloned()
}
