//! `doctor`'s findings and remedies.

use std::net::{SocketAddr, TcpListener};

use hawser_e2e::{Pki, RefusingPort, Server};
use hawser_rig::{Validity, command, hawser_binary};
use serde_json::{Value, json};

use crate::common::command::{Finished, assert_says, run_to_exit};
use crate::common::work_dir::WorkDir;

fn valid_for(days: i32) -> Pki {
    let Pki { ca, .. } = Pki::default();
    Pki { client: ca.client("system:node:worker", None, Validity::days(-10, days)), ca }
}

fn doctor(pki: &Pki, backend: SocketAddr) -> Finished {
    let mut doctor = command(hawser_binary());
    doctor.args(["doctor", "--listen", "127.0.0.1:0", "--backend", &backend.to_string()]);
    doctor.args(pki.flags());
    run_to_exit(doctor)
}

#[test]
fn a_healthy_setup_passes_each_probe() {
    let pki = valid_for(365);
    let server = pki.apiserver();
    let output = doctor(&pki, server.address).success();
    assert_says(
        &output,
        &["ok    io_uring works", "is free", "ok    the client certificate expires"],
    );
    for test in ["heartbeat", "readiness"] {
        assert_says(&output, &[&format!("ok    {} {test} passed", server.address)]);
    }
}

#[test]
fn a_backend_that_refuses_is_a_problem() {
    let port = RefusingPort::on_loopback();
    let output = doctor(&valid_for(365), port.address).failure(1);
    assert_says(
        &output,
        &[&format!("FAIL  {}", port.address), "refused", "remedy: check the address"],
    );
}

#[test]
fn the_wrong_ca_is_a_problem() {
    let server = Pki::default().apiserver();
    let output = doctor(&valid_for(365), server.address).failure(1);
    assert_says(&output, &["FAIL", "certificate", "remedy: check the CA"]);
}

#[test]
fn a_certificate_is_a_warning_before_it_expires_and_a_problem_after() {
    let [soon, expired] = [2, -1].map(valid_for);
    let servers = [&soon, &expired].map(Pki::apiserver);
    let output = doctor(&soon, servers[0].address).success();
    assert_says(&output, &["warn  the client certificate expires in 1 day\n", "remedy: renew it"]);
    let output = doctor(&expired, servers[1].address).failure(1);
    assert_says(&output, &["FAIL  the client certificate has expired", "remedy: renew it"]);
}

#[test]
fn a_busy_port_is_a_problem() {
    let server = Server::start();
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!("--listen {} --backend {}", busy.local_addr().unwrap(), server.address);
    let output = WorkDir::new().run(&format!("doctor {flags}")).failure(1);
    assert_says(&output, &["FAIL  cannot listen", "already in use", "remedy: stop what listens"]);
}

#[test]
fn denied_io_uring_is_a_problem_only_if_it_was_demanded() {
    let server = Server::start();
    let denied = |io: &str| {
        let mut doctor = command(env!("CARGO_BIN_EXE_deny_io_uring"));
        doctor.arg(libc::EPERM.to_string()).arg(hawser_binary());
        doctor.args(["doctor", "--io", io, "--listen", "127.0.0.1:0", "--backend"]);
        doctor.arg(server.address.to_string());
        run_to_exit(doctor)
    };
    assert_says(&denied("auto").success(), &["warn", "epoll will be used", "seccomp"]);
    assert_says(&denied("uring").failure(1), &["FAIL", "remedy: use --io auto"]);
}

#[test]
fn json_has_each_finding_with_its_service_and_remedy() {
    let port = RefusingPort::on_loopback();
    let flags = format!("--listen 127.0.0.1:0 --backend {}", port.address);
    let finished = WorkDir::new().run(&format!("doctor --json {flags}"));
    assert_eq!(finished.code, Some(1));
    let report: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!(report["problems"], 1);
    let findings = report["findings"].as_array().unwrap();
    assert_eq!((&findings[0]["service"], &findings[0]["result"]), (&Value::Null, &json!("ok")));
    let problem = findings.iter().find(|finding| finding["result"] == "fail").unwrap();
    assert_eq!(problem["service"], "default");
    assert_says(problem["message"].as_str().unwrap(), &["refused"]);
    assert_says(problem["remedy"].as_str().unwrap(), &["check the address"]);
}
