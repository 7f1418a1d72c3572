//! `hawser check` prints every setting in effect, as a file that loads to the same configuration.
//!
//! Credentials appear only as paths, and a proxy appears without its login.

use std::path::Path;
use std::time::Duration;

use clap::ValueEnum;
use hawser_health::Setup;
use toml::Value;

use super::terminal::{clean, print};
use crate::config::{Config, ConnectionConfig, NodeConfig, NodeServices, Placement, ServiceConfig};
use crate::daemon::limits;
use crate::failure::Failure;
use crate::node::survey;

pub(super) fn run(config: &Config) -> Result<(), Failure> {
    let mut output = TomlWriter::default();
    output.process(config);
    if let Some(node) = &config.node {
        output.node(node);
    }
    for service in &config.services {
        // This reads the credential files, so that a bad one fails the check.
        Setup::new(service.health.clone())?;
        output.service(service);
    }
    // The node's services are comments, because as tables they would be added a second time.
    if let Some(node) = &config.node {
        output.line("");
        output.comment(&describe_node_services(node)?);
    }
    print(&output.text)
}

fn describe_node_services(node: &NodeConfig) -> Result<String, Failure> {
    let NodeServices { services, notes } = node.services(survey(&node.options));
    let notes: Vec<_> = notes.into_iter().map(|note| note.text).collect();
    let Some(services) = services else { return Err(Failure::usage(notes.join("; "))) };
    let mut output = TomlWriter::default();
    output.line("Worked out from this node's files:");
    for note in &notes {
        output.line(&clean(note));
    }
    for service in &services {
        output.service(service);
    }
    Ok(output.text)
}

#[derive(Default)]
struct TomlWriter {
    text: String,
}

impl TomlWriter {
    fn process(&mut self, config: &Config) {
        self.key("workers", config.workers as i64);
        self.choice("io", config.driver);
        self.choice("busy-poll", config.busy_poll);
        self.key("max-connections", limits::pool_settings(config).max_connections);
        self.path("state-dir", config.state_dir.as_deref());
        self.path("control", config.control.as_deref());
        if let Some(address) = config.metrics {
            self.key("metrics", address.to_string());
        }
        self.key("observe", config.observe);
        self.choice("log-format", config.log_format);
        self.key("log-level", config.log_level.to_string());
    }

    fn node(&mut self, node: &NodeConfig) {
        let options = &node.options;
        match options.distribution {
            Some(distribution) => self.choice("node", distribution),
            None => self.key("node", "auto"),
        }
        if let Some(role) = options.role {
            self.choice("role", role);
        }
        self.path("data-dir", options.data_dir.as_deref());
        self.path("node-config", options.config.as_deref());
        if !options.backends.is_empty() {
            self.list("backend", &options.backends);
        }
        self.duration("probe-interval", node.probe_interval);
        self.duration("failover-after", node.failover_after);
        self.placement(&node.placement);
        self.choice("reclaim", node.reclaim);
        self.rebalance_over(node.rebalance_over);
        self.key("egress-proxy", node.egress_proxy);
        self.connections(&node.connections);
    }

    fn service(&mut self, service: &ServiceConfig) {
        let ServiceConfig { listen, sharing, reclaim, placement, health, .. } = service;
        self.line("");
        self.line(&format!("[services.{}]", health.service));
        self.list("listen", listen);
        self.list("backend", placement.without_added_backups(&health.backends));
        self.path("kubeconfig", health.credentials.kubeconfig.as_deref());
        self.path("ca", health.credentials.ca.as_deref());
        self.path("cert", health.credentials.cert.as_deref());
        self.path("key", health.credentials.key.as_deref());
        self.path("token-file", health.credentials.token.as_deref());
        self.choice("probe", health.probe);
        if let Some(path) = &health.probe_path {
            self.key("probe-path", path.as_str());
        }
        self.duration("probe-interval", service.probe_interval);
        self.duration("failover-after", health.failover_after);
        self.placement(placement);
        self.key("when-none-ready", if health.refuse_unready { "refuse" } else { "try" });
        self.key("discover", health.discovery.is_some());
        self.key("share-port", sharing.is_shared());
        self.choice("reclaim", *reclaim);
        self.rebalance_over(service.rebalance_over);
        self.key("egress-proxy", health.egress.is_some());
        if let Some(egress) = &health.egress {
            self.comment(&format!("through {}", egress.proxy()));
        }
        self.connections(&service.connections);
    }

    fn connections(&mut self, connections: &ConnectionConfig) {
        self.list("source", &connections.dial.sources);
        match connections.idle_timeout {
            Some(timeout) => self.duration("idle-timeout", timeout),
            None => self.key("idle-timeout", "off"),
        }
        self.choice("send-proxy", connections.send_proxy());
        self.key("access-log", connections.access_log);
    }

    fn rebalance_over(&mut self, window: Option<Duration>) {
        match window {
            Some(window) => self.duration("rebalance-over", window),
            None => self.key("rebalance-over", "off"),
        }
    }

    fn placement(&mut self, placement: &Placement) {
        self.choice("balance", placement.balance);
        if !placement.backups.is_empty() {
            self.list("backup", &placement.backups);
        }
        if !placement.weights.is_empty() {
            self.list("weight", &placement.weights);
        }
    }

    fn line(&mut self, line: &str) {
        self.text.push_str(line);
        self.text.push('\n');
    }

    fn comment(&mut self, text: &str) {
        for line in text.lines() {
            self.line(format!("# {line}").trim_end());
        }
    }

    fn key(&mut self, key: &str, value: impl Into<Value>) {
        self.line(&format!("{key} = {}", value.into()));
    }

    fn choice(&mut self, key: &str, choice: impl ValueEnum) {
        if let Some(value) = choice.to_possible_value() {
            self.key(key, value.get_name());
        }
    }

    fn duration(&mut self, key: &str, duration: Duration) {
        self.key(key, humantime::format_duration(duration).to_string());
    }

    fn list(&mut self, key: &str, items: &[impl ToString]) {
        self.key(key, items.iter().map(ToString::to_string).collect::<Vec<_>>());
    }

    /// Makes the path absolute, so that the output can be saved in any directory. `@name` is an
    /// abstract socket, and stays as it is.
    fn path(&mut self, key: &str, path: Option<&Path>) {
        let Some(path) = path else { return };
        let is_abstract_socket = path.to_string_lossy().starts_with('@');
        match std::path::absolute(path) {
            Ok(absolute) if !is_abstract_socket => self.key(key, absolute.display().to_string()),
            _ => self.key(key, path.display().to_string()),
        }
    }
}
