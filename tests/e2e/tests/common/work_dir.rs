//! A temporary directory with hawser's configuration file and control socket.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use hawser_e2e::Server;
use hawser_rig::{Driver, Hawser, HawserBuilder, command, hawser_binary};
use serde_json::Value;
use tempfile::TempDir;

use crate::common::command::{Finished, run_to_exit};
use crate::common::log::wait_for_named;

pub(crate) struct WorkDir(TempDir);

impl WorkDir {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn configure(&self, text: &str) {
        fs::write(self.path("hawser.toml"), text).unwrap();
    }

    /// Starts hawser with `text` as its configuration file.
    pub(crate) fn start(&self, driver: Driver, text: &str) -> Hawser {
        self.configure(text);
        self.launch(Hawser::builder(driver).arg("--config").arg(self.path("hawser.toml")))
    }

    /// Starts hawser and returns once the control socket is open, which happens after every
    /// listener is.
    pub(crate) fn launch(&self, builder: HawserBuilder) -> Hawser {
        let hawser = builder.arg("--control").arg(self.path("control")).spawn();
        wait_for_named(&hawser, "control");
        hawser
    }

    /// Returns a hawser command that runs in this directory.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut hawser = command(hawser_binary());
        hawser.args(arguments.split_whitespace()).current_dir(self.0.path());
        hawser
    }

    pub(crate) fn run(&self, arguments: &str) -> Finished {
        run_to_exit(self.command(arguments))
    }

    /// Runs a command against the running instance's control socket.
    pub(crate) fn control(&self, arguments: &str) -> Finished {
        self.run(&format!("{arguments} --control control"))
    }

    pub(crate) fn status(&self) -> Value {
        serde_json::from_str(&self.control("status --json").success()).unwrap()
    }

    /// Returns the backend's entry in the first service's status, or null if it has none.
    pub(crate) fn backend(&self, address: SocketAddr) -> Value {
        let status = self.status();
        let backends = status["services"][0]["backends"].as_array().unwrap();
        let is_it = |backend: &&Value| backend["address"] == address.to_string();
        backends.iter().find(is_it).cloned().unwrap_or_default()
    }
}

/// Returns the TOML table of a service that listens on an ephemeral port and probes by HTTP.
pub(crate) fn service<'a>(name: &str, servers: impl IntoIterator<Item = &'a Server>) -> String {
    let backends: Vec<_> = servers.into_iter().map(|server| server.address.to_string()).collect();
    format!(
        "[services.{name}]\nlisten = \"127.0.0.1:0\"\nbackend = {backends:?}\nprobe = \"http\"\n"
    )
}
