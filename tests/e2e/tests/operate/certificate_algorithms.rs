//! A certificate with an algorithm that hawser lacks is reported by that algorithm's name.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Stdio;
use std::thread;

use hawser_rig::{Driver, Hawser, Process, WAIT_TIMEOUT, command, run, wait_until};

use crate::common::command::assert_says;
use crate::common::log::wait_for_named;
use crate::common::work_dir::WorkDir;

fn openssl(dir: &WorkDir, arguments: &str) -> std::process::Command {
    let mut openssl = command("openssl");
    openssl.args(arguments.split_whitespace()).current_dir(dir.path(""));
    openssl
}

/// Writes `ca.crt`, and `leaf.crt` and `leaf.key` for 127.0.0.1.
fn issue(dir: &WorkDir, ca_curve: &str, leaf_curve: &str, hash: &str) {
    let new = |name, curve| {
        format!(
            "req -x509 -days 2 -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt \
             -newkey ec -pkeyopt ec_paramgen_curve:{curve}"
        )
    };
    run(&mut openssl(dir, &new("ca", ca_curve)));
    let signed = format!(
        "{} -CA ca.crt -CAkey ca.key -{hash} -addext subjectAltName=IP:127.0.0.1 \
         -addext basicConstraints=CA:FALSE",
        new("leaf", leaf_curve)
    );
    run(&mut openssl(dir, &signed));
}

fn start_server(dir: &WorkDir, version: &str) -> (Process, SocketAddr) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let arguments =
        format!("s_server -www -{version} -cert leaf.crt -key leaf.key -accept {address}");
    let mut server = openssl(dir, &arguments);
    server.stdout(Stdio::null()).stderr(Stdio::null());
    let server = Process::spawn(server);
    wait_until("the server to listen", WAIT_TIMEOUT, || TcpStream::connect(address).is_ok());
    (server, address)
}

fn assert_is_named(ca_curve: &str, leaf_curve: &str, hash: &str, version: &str, phrase: &str) {
    let dir = WorkDir::new();
    issue(&dir, ca_curve, leaf_curve, hash);
    let (_server, address) = start_server(&dir, version);
    let flags = format!(
        "--listen 127.0.0.1:0 --probe https --backend {address} --ca {}",
        dir.path("ca.crt").display()
    );
    let phrases = [phrase, "which hawser cannot verify"];

    assert_says(&dir.run(&format!("doctor {flags}")).failure(1), &phrases);

    let hawser = dir.launch(Hawser::builder(Driver::Epoll).args(flags.split_whitespace()));
    assert_says(wait_for_named(&hawser, "credentials").text("reason"), &phrases);
    let backend = dir.backend(address);
    assert_eq!(backend["state"], "unknown", "the server is not at fault");
    assert_says(backend["reason"].as_str().unwrap(), &phrases);
}

#[test]
fn a_servers_chain_is_reported_in_the_log_and_by_status_and_doctor() {
    let own_key = "its certificate has a key for ECDSA on the curve P-521";
    let ca_key = "CA has a key for ECDSA on the curve P-521";
    let cases = [
        ("P-521", "P-256", "sha512", "tls1_3", ca_key),
        ("P-521", "P-256", "sha256", "tls1_3", ca_key),
        ("P-384", "P-256", "sha512", "tls1_3", "signed by ECDSA with SHA-512"),
        ("P-256", "P-521", "sha256", "tls1_3", own_key),
        ("P-256", "P-521", "sha256", "tls1_2", own_key),
    ];
    thread::scope(|scope| {
        for (ca_curve, leaf_curve, hash, version, phrase) in cases {
            scope.spawn(move || assert_is_named(ca_curve, leaf_curve, hash, version, phrase));
        }
    });
}

#[test]
fn a_clients_key_is_reported_and_its_signature_is_left_to_the_server() {
    let dir = WorkDir::new();
    let flags =
        "--listen 127.0.0.1:0 --backend 127.0.0.1:1 --ca ca.crt --cert leaf.crt --key leaf.key";
    issue(&dir, "P-521", "P-256", "sha512");
    dir.run(&format!("check {flags}")).success();

    issue(&dir, "P-256", "P-521", "sha256");
    for command in ["check", "run", "doctor"] {
        let finished = dir.run(&format!("{command} {flags}"));
        assert_ne!(finished.code, Some(0));
        let output = finished.stdout + &finished.stderr;
        assert_says(&output, &["leaf.key holds a key for ECDSA on the curve P-521"]);
    }
}
