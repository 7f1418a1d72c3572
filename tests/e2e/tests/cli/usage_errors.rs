//! A usage error is reported in one sentence that names it, with no panic and no secret in the
//! output.

use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use hawser_e2e::{Pki, RefusingPort, Server};
use tempfile::TempDir;

use crate::common::command::run_to_exit;
use crate::hawser;

const SECRET: &str = "s3cr3t-never-to-be-shown";

#[track_caller]
fn assert_refused(command: Command, code: i32, named: &str) -> String {
    let run = run_to_exit(command);
    assert_eq!(run.code, Some(code), "{run:?}");
    assert_eq!((run.stderr.lines().count(), &*run.stdout), (1, ""), "{run:?}");
    assert!(run.stderr.contains(named), "{named} is not named: {run:?}");
    assert!(!run.stderr.contains("panicked") && !run.stderr.contains(SECRET), "{run:?}");
    run.stderr
}

/// Returns a command line that is valid except for `flags`.
fn service(backend: &RefusingPort, flags: &str) -> Command {
    hawser(&format!("run --listen 127.0.0.1:0 --backend {} {flags}", backend.address))
}

#[test]
fn a_bad_flag() {
    let backend = RefusingPort::on_loopback();
    for (flags, named) in [
        ("--frobnicate", "--frobnicate"),
        ("--probe icmp", "icmp"),
        ("--probe", "--probe"),
        ("--probe http --probe-path healthz", "healthz"),
        ("--probe-interval 10", "with its unit"),
        ("--probe-interval 99ms", "from 100ms to 1m"),
        ("--probe-interval 61s", "from 100ms to 1m"),
        ("--failover-after soon", "soon"),
        ("--failover-after 0s", "--failover-after"),
        ("--failover-after 500000000000years", "--failover-after"),
        ("--balance random", "random"),
        ("--balance nearest --probe none", "needs probes"),
        ("--backup spare", "no port"),
        ("--listen 127.0.0.1:9 --backup 127.0.0.1:9", "--backup 127.0.0.1:9 is hawser's own"),
        (&format!("--backup {}", backend.address), "every server is a backup"),
        ("--weight 127.0.0.1:9", "HOST:PORT=N"),
        ("--weight 127.0.0.1=2", "no port"),
        ("--weight 127.0.0.1:9=0", "hawser drain"),
        ("--weight 127.0.0.1:9=1001", "from 1 to 1000"),
        ("--weight 127.0.0.1:9=-1", "from 1 to 1000"),
        ("--weight 127.0.0.1:9=2", "127.0.0.1:9, which is not a backend"),
        (&format!("--weight {0}=2,{0}=3", backend.address), "two weights"),
        ("--when-none-ready wait", "wait"),
        ("--source 10.0.0.1:80", "without a port"),
        ("--source 10.0.0.0/24", "10.0.0.0/24"),
        ("--source 0.0.0.0", "wildcard"),
        ("--source fe80::1", "link-local"),
        ("--idle-timeout 30", "with its unit"),
        ("--idle-timeout 0s", "give off"),
        ("--idle-timeout -1s", "--idle-timeout"),
        ("--idle-timeout 500000000000years", "--idle-timeout"),
        ("--send-proxy v3", "v3"),
        ("--workers 0", "--workers"),
        ("--workers many", "many"),
        ("--workers 99999999999", "--workers"),
        ("--io kqueue", "kqueue"),
        ("--log-format xml", "xml"),
    ] {
        assert_refused(service(&backend, flags), 2, named);
    }
    assert_refused(hawser("check --node --send-proxy v2"), 2, "--send-proxy");
    assert_refused(hawser("walk"), 2, "walk");
}

#[test]
fn a_bad_variable() {
    let backend = RefusingPort::on_loopback();
    let mut command = service(&backend, "");
    command.env("HAWSER_PROBE", "icmp");
    assert_refused(command, 2, "icmp");
}

#[test]
fn a_missing_flag() {
    let backend = RefusingPort::on_loopback();
    let pki = Pki::default();
    assert_refused(hawser("run --listen 127.0.0.1:0"), 2, "--backend");
    assert_refused(hawser(&format!("run --backend {}", backend.address)), 2, "--listen");

    let ca = pki.ca.path().display();
    let client = &pki.client;
    let only_cert = format!("--ca {ca} --cert {}", client.cert_path.display());
    assert_refused(service(&backend, &only_cert), 2, "--key");
    let only_key = format!("--ca {ca} --key {}", client.key_path.display());
    assert_refused(service(&backend, &only_key), 2, "--cert");
}

#[test]
fn a_bad_address() {
    let backend = RefusingPort::on_loopback();
    let url = format!("https://{}", backend.address);
    let bare_ipv6 = format!("::1:{}", backend.address.port());
    for address in ["127.0.0.1", "127.0.0.1:65536", "127.0.0.1:x", "[::1", &bare_ipv6, &url] {
        let listen = format!("run --probe none --listen {address} --backend {}", backend.address);
        assert_refused(hawser(&listen), 2, address);
        assert_refused(service(&backend, &format!("--probe none --backend {address}")), 2, address);
    }
    assert_refused(service(&backend, "--probe none --backend 127.0.0.1:0"), 2, "127.0.0.1:0");
}

#[test]
fn a_backend_that_is_the_listener_itself() {
    let address = RefusingPort::on_loopback();
    let arguments = format!("run --probe none --listen {0} --backend {0}", address.address);
    assert_refused(hawser(&arguments), 2, &address.address.to_string());
}

#[test]
fn a_busy_port_is_a_failure_not_a_usage_error() {
    let backend = RefusingPort::on_loopback();
    let occupant = Server::start();
    let arguments = format!("run --listen {} --backend {}", occupant.address, backend.address);
    assert_refused(hawser(&arguments), 1, &occupant.address.to_string());
}

/// Runs in a directory that holds valid credentials and `faulty.txt` with `content`. If `content`
/// is `None`, that file is missing.
#[track_caller]
fn assert_file_refused(flags: &str, content: Option<&[u8]>) -> String {
    let backend = RefusingPort::on_loopback();
    let directory = TempDir::new().unwrap();
    Pki::default().write_files(directory.path());
    if let Some(content) = content {
        fs::write(directory.path().join("faulty.txt"), content).unwrap();
    }
    let mut command = service(&backend, flags);
    command.current_dir(&directory);
    assert_refused(command, 2, "faulty")
}

const FILE_FLAGS: [&str; 5] = [
    "--kubeconfig faulty.txt",
    "--probe https --ca faulty.txt",
    "--probe https --ca ca.crt --cert faulty.txt --key client.key",
    "--probe https --ca ca.crt --cert client.crt --key faulty.txt",
    "--probe supervisor --ca ca.crt --token-file faulty.txt",
];

#[test]
fn a_missing_empty_or_binary_file() {
    for flags in FILE_FLAGS {
        for content in [None, Some(&b""[..]), Some(&[0xFF, 0, 0xFE, 1])] {
            assert_file_refused(flags, content);
        }
    }
}

#[test]
fn a_malformed_file_is_not_quoted() {
    let pem = |label: &str, body: &str| {
        format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
    };
    let [kubeconfig, ca, cert, key, token] = FILE_FLAGS;
    for (flags, content) in [
        (kubeconfig, SECRET.into()),
        (kubeconfig, format!("users:\n- user: {{token: {SECRET}\n  ]")),
        (kubeconfig, format!("users: {SECRET}")),
        (ca, pem("CERTIFICATE", SECRET)),
        (ca, pem("CERTIFICATE", "AAAA")),
        (cert, pem("CERTIFICATE", SECRET)),
        (key, pem("PRIVATE KEY", SECRET)),
        (key, pem("PRIVATE KEY", "AAAA")),
        (key, format!("-----BEGIN {SECRET}")),
        (token, format!("K10tooshort::node:{SECRET}")),
        (token, format!("K10{SECRET}")),
    ] {
        let message = assert_file_refused(flags, Some(content.as_bytes()));
        assert!(!message.contains(&format!("{:?}", SECRET.as_bytes())[1..20]), "{message}");
    }
}

#[test]
fn a_certificate_that_cannot_be_parsed() {
    let pem = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    assert_file_refused(FILE_FLAGS[2], Some(pem));
}

#[test]
fn a_key_that_belongs_to_another_certificate() {
    let key = Pki::default().client.key_pem;
    let message = assert_file_refused(FILE_FLAGS[3], Some(key.as_bytes()));
    assert!(!message.contains(key.lines().nth(1).unwrap()));
}

#[test]
fn a_kubeconfig_that_does_not_hold_together() {
    let server = RefusingPort::on_loopback();
    let valid = Pki::kubeconfig_with_files(server.address, "");
    let not_a_key = format!("client-key-data: {}", BASE64_STANDARD.encode(SECRET));
    for (part, replacement) in [
        ("current-context: node", "current-context: gone"),
        ("cluster: local", "cluster: gone"),
        ("user: kubelet", "user: gone"),
        ("client-key: client.key", &format!("client-key-data: {SECRET}!")),
        ("client-key: client.key", &not_a_key),
    ] {
        assert_file_refused(FILE_FLAGS[0], Some(valid.replace(part, replacement).as_bytes()));
    }
}
