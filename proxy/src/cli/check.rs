//! `hawser check`: the configuration in full, as a file that would give it. Credentials appear only
//! as paths, and a proxy without its login.

use std::fmt::Write;
use std::path::PathBuf;

use clap::ValueEnum;
use hawser_health::{CredentialFiles, Setup};
use toml::Value;

use super::terminal::{clean, print};
use crate::config::{Config, ServiceConfig};
use crate::daemon::limits;
use crate::failure::Failure;
use crate::node::survey;

#[derive(Default)]
struct Toml(String);

pub(super) fn run(config: &Config) -> Result<(), Failure> {
    let mut file = Toml::default();
    file.process(config);
    if let Some(node) = &config.node {
        file.put("node", node.options.distribution.map_or_else(|| "auto".to_owned(), name));
        node.options.role.inspect(|&role| file.put("role", name(role)));
        file.path("data-dir", &node.options.data_dir);
        file.path("node-config", &node.options.config);
        if !node.options.backends.is_empty() {
            file.put("backend", list(&node.options.backends));
        }
        file.put("failover-after", humantime::format_duration(node.failover_after).to_string());
        file.put("balance", balance(node.least_connections));
        file.put("egress-proxy", node.egress_proxy);
    }
    for service in &config.services {
        Setup::new(service.health.clone())?;
        file.service(service);
    }
    if let Some(node) = &config.node {
        let (services, notes) = node.services(survey(&node.options));
        let services = services.ok_or_else(|| Failure::usage(notes.join("; ")))?;
        let mut found = Toml("Worked out from this node's files:\n".to_owned());
        notes.iter().for_each(|note| found.0.extend([&clean(note), "\n"]));
        services.iter().for_each(|service| found.service(service));
        file.0.push('\n');
        file.0.extend(found.0.lines().map(|line| format!("{}\n", format!("# {line}").trim_end())));
    }
    print(&file.0)
}

impl Toml {
    fn process(&mut self, config: &Config) {
        self.put("workers", config.workers as i64);
        self.put("io", name(config.driver));
        self.put("max-connections", limits::pool_settings(config).max_connections);
        self.path("state-dir", &config.state_dir);
        self.path("control", &config.control);
        config.metrics.inspect(|address| self.put("metrics", address.to_string()));
        self.put("observe", config.observe);
        self.put("log-format", name(config.log_format));
    }

    fn service(
        &mut self,
        ServiceConfig { listen, sharing, least_connections, health }: &ServiceConfig,
    ) {
        let _ = writeln!(self.0, "\n[services.{}]", health.service);
        self.put("listen", list(listen));
        self.put("backend", list(&health.backends));
        let CredentialFiles { kubeconfig, ca, cert, key, token, .. } = &health.credentials;
        for (key, path) in [
            ("kubeconfig", kubeconfig),
            ("ca", ca),
            ("cert", cert),
            ("key", key),
            ("token-file", token),
        ] {
            self.path(key, path);
        }
        self.put("probe", name(health.probe));
        health.probe_path.as_deref().inspect(|&path| self.put("probe-path", path));
        self.put("failover-after", humantime::format_duration(health.failover_after).to_string());
        self.put("balance", balance(*least_connections));
        self.put("when-none-ready", if health.refuse_unready { "refuse" } else { "try" });
        self.put("discover", health.discovery.is_some());
        self.put("share-port", sharing.is_shared());
        self.put("egress-proxy", health.egress.is_some());
        if let Some(egress) = &health.egress {
            let _ = writeln!(self.0, "# through {}", egress.proxy());
        }
    }

    fn put(&mut self, key: &str, value: impl Into<Value>) {
        let _ = writeln!(self.0, "{key} = {}", value.into());
    }

    fn path(&mut self, key: &str, path: &Option<PathBuf>) {
        if let Some(path) = path {
            let whole =
                std::path::absolute(path).ok().filter(|_| !path.to_string_lossy().starts_with('@'));
            self.put(key, whole.as_ref().unwrap_or(path).display().to_string());
        }
    }
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn list(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

fn balance(least_connections: bool) -> &'static str {
    if least_connections { "least-connections" } else { "affinity" }
}
