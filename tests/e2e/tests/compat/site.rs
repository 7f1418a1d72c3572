//! The servers and the configuration from which most fixtures are recorded.
//!
//! Fixtures refer to them by their placeholders, so add to them and do not rename or remove any.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use hawser_e2e::{HawserExt, Pki, Probes, RefusingPort, Role, Server, proxy};
use hawser_rig::{Driver, HawserBuilder, Upgradable, WAIT_TIMEOUT, command, run, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::placeholders::Placeholders;

const ENDPOINT_SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

/// Each of these has a reserved port, on which nothing listens at first.
const PORTS: [&str; 8] = ["api", "named", "shared", "slow", "web", "metrics", "down", "unanswered"];

const CONFIG: &str = r#"
workers = 2
metrics = "<metrics>"
state-dir = "<dir>"

[services.api]
listen = "<api>"
backend = "<configured>"
ca = "<dir>/ca.crt"
cert = "<dir>/client.crt"
key = "<dir>/client.key"
discover = true

[services.named]
listen = "<named>"
backend = "localhost:<name-port>"
probe = "none"

[services.shared]
listen = "<shared>"
backend = "<ready>"
probe = "http"
share-port = true

[services.slow]
listen = "<slow>"
backend = "<unanswered>"
probe = "none"

[services.web]
listen = "<web>"
backend = ["<ready>", "<drained>", "<evicted>", "<not-ready>", "<down>"]
probe = "http"
"#;

pub(crate) struct Site {
    pub(crate) placeholders: Placeholders,
    ports: BTreeMap<&'static str, RefusingPort>,
    servers: BTreeMap<&'static str, Server>,
    directory: TempDir,
}

impl Site {
    pub(crate) fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let pki = Pki::default();
        pki.write_files(directory.path());

        let mut servers = BTreeMap::new();
        for name in ["ready", "drained", "evicted", "not-ready"] {
            servers.insert(name, Server::start());
        }
        servers["not-ready"].set_probes(Probes::Fail(503));
        servers.insert("configured", pki.apiserver());
        // An EndpointSlice has one port for all its servers.
        let api_port = servers["configured"].address.port();
        let discovered = pki.secure(Server::start_at(([127, 0, 0, 2], api_port).into()));
        let role = Role::Apiserver { watchable: Some("services") };
        servers.insert("discovered", discovered.with_role(role));

        let mut placeholders = Placeholders::default();
        let mut ports = BTreeMap::from(PORTS.map(|name| (name, RefusingPort::on_loopback())));
        for (name, port) in &ports {
            placeholders.add(name, port.address);
        }
        for (name, server) in &servers {
            placeholders.add(name, server.address);
        }
        placeholders.add("dir", directory.path().display());
        // The service `named` has no probes and no clients, so it dials nothing.
        let name_port = RefusingPort::on_loopback();
        placeholders.add_port("name-port", name_port.address.port());
        ports.insert("name-port", name_port);
        Self { placeholders, ports, servers, directory }
    }

    pub(crate) fn port(&self, name: &str) -> &RefusingPort {
        &self.ports[name]
    }

    pub(crate) fn server(&self, name: &str) -> &Server {
        &self.servers[name]
    }

    pub(crate) fn address(&self, name: &str) -> SocketAddr {
        self.placeholders.fill(&format!("<{name}>")).parse().unwrap()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) fn config(&self) -> String {
        self.placeholders.fill(CONFIG)
    }

    /// Returns a command line for this site, for which no apiserver gives a list of servers.
    pub(crate) fn builder(&mut self, driver: Driver) -> HawserBuilder {
        let (config, control) = (self.path("hawser.toml"), self.path("control"));
        fs::write(&config, self.config()).unwrap();
        self.placeholders.add("control", control.display());
        proxy(driver, [], "").arg("--config").arg(config).arg("--control").arg(control)
    }

    /// Runs `binary`, and returns once each backend is in the state that its name says.
    pub(crate) fn start(&mut self, driver: Driver, binary: &Path) -> Upgradable {
        self.list_apiservers();
        let builder = proxy(driver, [], "").launcher(command(binary));
        let hawser = Upgradable::start(builder, &self.config());
        self.placeholders.add("control", hawser.events_named("control")[0].text("socket"));

        let healthy = ["ready", "drained", "evicted", "configured", "discovered"];
        hawser.wait_until_ready(healthy.map(|name| &self.servers[name]));
        hawser.wait_for_state(self.address("not-ready"), "not-ready", WAIT_TIMEOUT);
        hawser.wait_for_state(self.address("down"), "down", WAIT_TIMEOUT);
        wait_until("every port", WAIT_TIMEOUT, || {
            hawser.addresses().contains(&self.address("shared"))
        });
        for line in ["drain <drained> --force", "evict <evicted> --force"] {
            self.run(binary, line);
        }
        hawser
    }

    /// Sends a command to the running hawser with the CLI of `binary`, and returns its output.
    #[track_caller]
    pub(crate) fn run(&self, binary: &Path, line: &str) -> String {
        let line = self.placeholders.fill(&format!("{line} --control <control>"));
        run(command(binary).args(line.split(' ')))
    }

    /// Returns one field of every backend in `status --json`, by `SERVICE <placeholder>`.
    #[track_caller]
    pub(crate) fn backends(&self, binary: &Path, field: &str) -> Value {
        let status: Value = serde_json::from_str(&self.run(binary, "status --json")).unwrap();
        let mut fields = json!({});
        for service in status["services"].as_array().unwrap() {
            for backend in service["backends"].as_array().unwrap() {
                let name = service["name"].as_str().unwrap();
                let address = backend["address"].as_str().unwrap();
                fields[format!("{name} {address}")] = backend[field].clone();
            }
        }
        self.placeholders.mask(&fields)
    }

    fn list_apiservers(&self) {
        let servers = [&self.servers["configured"], &self.servers["discovered"]];
        let slice = json!({
            "metadata": {"name": "kubernetes", "resourceVersion": "1"},
            "endpoints": servers.map(|server| json!({"addresses": [server.address.ip()]})),
            "ports": [{"name": "https", "port": servers[0].address.port()}],
        });
        let event = json!({"type": "ADDED", "object": slice}).to_string();
        for server in servers {
            server.stream_path(ENDPOINT_SLICES, &event);
        }
    }
}
