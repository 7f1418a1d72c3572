//! A directory with a configuration file and a control socket, and the tools of an operator.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use hawser_e2e::Server;
use hawser_rig::{Driver, Event, Hawser, HawserBuilder, PATIENCE, Process, command, hawser_binary};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

pub(crate) struct Site(TempDir);

impl Site {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn configure(&self, text: &str) {
        fs::write(self.path("hawser.toml"), text).unwrap();
    }

    /// Runs on this file.
    pub(crate) fn start(&self, driver: Driver, text: &str) -> Hawser {
        self.configure(text);
        self.launch(Hawser::builder(driver).arg("--config").arg(self.path("hawser.toml")))
    }

    /// Returns once the control socket is open, which is after every listener.
    pub(crate) fn launch(&self, builder: HawserBuilder) -> Hawser {
        let hawser = builder.arg("--control").arg(self.path("control")).spawn();
        logged(&hawser, "control");
        hawser
    }

    /// Runs in the site's directory.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut hawser = command(hawser_binary());
        hawser.args(arguments.split_whitespace()).current_dir(self.0.path());
        hawser
    }

    pub(crate) fn run(&self, arguments: &str) -> Finished {
        finish(self.command(arguments))
    }

    /// A command to the running instance.
    pub(crate) fn ask(&self, arguments: &str) -> Finished {
        self.run(&format!("{arguments} --control control"))
    }

    pub(crate) fn status(&self) -> Value {
        serde_json::from_str(&self.ask("status --json").success()).unwrap()
    }

    /// As the first service's status has it; null if it is not there.
    pub(crate) fn backend(&self, address: SocketAddr) -> Value {
        let status = self.status();
        let backends = status["services"][0]["backends"].as_array().unwrap();
        let is_it = |backend: &&Value| backend["address"] == address.to_string();
        backends.iter().find(is_it).cloned().unwrap_or_default()
    }
}

/// A table that listens on a port of the kernel's choice and probes by HTTP.
pub(crate) fn service<'a>(name: &str, servers: impl IntoIterator<Item = &'a Server>) -> String {
    let backends: Vec<_> = servers.into_iter().map(|server| server.address.to_string()).collect();
    format!(
        "[services.{name}]\nlisten = \"127.0.0.1:0\"\nbackend = {backends:?}\nprobe = \"http\"\n"
    )
}

/// Where the service began to listen last.
#[track_caller]
pub(crate) fn port_of(hawser: &Hawser, service: &str) -> SocketAddr {
    let is_it = |event: &Event| event.is("listening") && event.text("service") == service;
    hawser.wait_for_event("a listener", PATIENCE, is_it);
    hawser.events().into_iter().rfind(is_it).unwrap().text("address").parse().unwrap()
}

#[track_caller]
pub(crate) fn logged(hawser: &Hawser, name: &str) -> Event {
    hawser.wait_for_event(name, PATIENCE, |event| event.is(name))
}

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Finished {
    /// Standard output.
    #[track_caller]
    pub(crate) fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// Both outputs.
    #[track_caller]
    pub(crate) fn failure(self, code: i32) -> String {
        assert_eq!(self.code, Some(code), "{self:?}");
        self.stdout + &self.stderr
    }
}

pub(crate) fn finish(mut command: Command) -> Finished {
    let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
    command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
    let code = Process::spawn(command).wait_for_exit(2 * PATIENCE).code();
    let [stdout, stderr] = [stdout, stderr].map(|file| fs::read_to_string(file).unwrap());
    Finished { code, stdout, stderr }
}

#[track_caller]
pub(crate) fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

pub(crate) fn metrics_address(hawser: &Hawser) -> SocketAddr {
    logged(hawser, "metrics").text("address").parse().unwrap()
}

/// The status and the body of a path on the metrics port.
pub(crate) fn get(hawser: &Hawser, path: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(metrics_address(hawser)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: hawser\r\n\r\n").as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").expect("an HTTP reply");
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

/// The sum of the series that begin with `prefix`, if there are any.
pub(crate) fn sum(metrics: &str, prefix: &str) -> Option<f64> {
    let series = metrics.lines().filter(|line| line.starts_with(prefix));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|a, b| a + b)
}

pub(crate) fn metric_names(metrics: &str) -> Vec<&str> {
    metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect()
}

pub(crate) fn manual(page: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(page)).unwrap()
}
