//! The `HAWSER_*` environment variables.

use std::process::Stdio;

use hawser_e2e::{HawserExt, Link, RefusingPort, Server, Session};
use hawser_rig::{Driver, Hawser, Process, WAIT_TIMEOUT, wait_for};

use crate::common::command::run_to_exit;
use crate::hawser;

#[test]
fn every_run_flag_has_a_variable() {
    let help = run_to_exit(hawser("run --help"));
    assert_eq!(help.code, Some(0));

    let flags = help.stdout.lines().filter_map(|line| line.trim_start().strip_prefix("--"));
    let names: Vec<&str> = flags.filter_map(|flag| flag.split_whitespace().next()).collect();
    assert!(names.contains(&"failover-after") && !help.stdout.contains("--test-"), "{names:?}");
    for name in names {
        let variable = format!("HAWSER_{}", name.to_uppercase().replace('-', "_"));
        assert!(help.stdout.contains(&variable), "--{name} has no {variable}");
    }
}

#[test]
fn variables_alone_configure_a_service() {
    let servers = [Server::start(), Server::start()];
    let port = RefusingPort::on_loopback();
    servers[0].set_path("/from-variable", 503, "");
    let mut command = hawser("run");
    command.stderr(Stdio::null()).envs([
        ("HAWSER_LISTEN", &*port.address.to_string()),
        ("HAWSER_BACKEND", &format!("{},{}", servers[0].address, servers[1].address)),
        ("HAWSER_PROBE", "http"),
        ("HAWSER_PROBE_PATH", "/from-variable"),
        ("HAWSER_WHEN_NONE_READY", "refuse"),
    ]);
    let _hawser = Process::spawn(command);

    let session = wait_for("service", WAIT_TIMEOUT, || Session::try_open(port.address).ok());
    assert_eq!(session.backend, servers[1].address);
    assert!(!servers[1].recorded().requests_for("/from-variable").is_empty());
}

#[test]
fn a_flag_overrides_its_variable() {
    let by_flag = Server::start();
    let by_variable = Server::start();
    let mut launcher = hawser("");
    launcher.env("HAWSER_BACKEND", by_variable.address.to_string()).env("HAWSER_WORKERS", "3");
    let builder = Hawser::builder(Driver::Uring).launcher(launcher);
    let hawser = builder.backends([by_flag.address]).start();

    Link::open(hawser.address()).assert_works();
    assert_eq!(hawser.stop_cleanly().connections_by_worker.len(), 3);
    assert!(by_variable.recorded().connections.is_empty());
}
