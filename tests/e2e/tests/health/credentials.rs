//! Where credentials come from, which servers they trust, and how they are renewed.

use std::array;
use std::fs;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use hawser_e2e::{HawserExt, Pki, Probes, READ_THROUGH, Server, Session, proxy};
use hawser_rig::Driver::Uring;
use hawser_rig::{Hawser, Identity, Validity, WAIT_TIMEOUT, wait_until};
use tempfile::TempDir;

use crate::apiserver_proxy;

fn start_with_kubeconfig(server: &Server, directory: &Path, text: &str) -> Hawser {
    let path = directory.join("kubeconfig");
    fs::write(&path, text).unwrap();
    proxy(Uring, [server], "--kubeconfig").arg(path).start()
}

/// Restarts the server first, because an open connection keeps the certificate of its handshake.
#[track_caller]
fn assert_presents(identity: &Identity, server: &mut Server) {
    server.kill();
    let before = server.recorded().requests.len();
    server.listen();
    wait_until("a probe", WAIT_TIMEOUT, || server.recorded().requests.len() > before);
    assert_eq!(
        server.recorded().requests[before].client_certificate,
        identity.chain_and_key().0.pop()
    );
}

#[test]
fn a_kubeconfig_may_hold_its_credentials_or_point_to_them() {
    let pki = Pki::default();
    let directory = TempDir::new().unwrap();
    let tls = directory.path().join("tls");
    fs::create_dir(&tls).unwrap();
    pki.write_files(&tls);
    let inline = |key: &str, pem: &str| format!("{key}-data: {}", BASE64_STANDARD.encode(pem));
    let cluster = [inline("certificate-authority", &pki.ca.pem())];
    let user = [
        inline("client-certificate", &pki.client.cert_pem),
        inline("client-key", &pki.client.key_pem),
    ];

    let servers = [pki.apiserver(), pki.apiserver(), pki.apiserver()];
    let kubeconfigs = [
        Pki::kubeconfig(servers[0].address, &cluster, &user),
        Pki::kubeconfig_with_files(servers[1].address, &format!("{}/", tls.display())),
        Pki::kubeconfig_with_files(servers[2].address, "tls/"),
    ];
    for (server, kubeconfig) in servers.iter().zip(kubeconfigs) {
        let hawser = start_with_kubeconfig(server, directory.path(), &kubeconfig);
        hawser.wait_until_ready([server]);
        // A kubeconfig makes the apiserver probe the default.
        let certificate =
            server.recorded().requests_for(READ_THROUGH)[0].client_certificate.clone();
        assert_eq!(certificate, pki.client.chain_and_key().0.pop());
    }
}

#[test]
fn only_a_certificate_from_our_ca_that_names_the_server_is_trusted() {
    let pki = Pki::default();
    let [by_address, by_service, kubelet, other_address] = array::from_fn(|_| pki.apiserver());
    pki.certify(&by_service, "kubernetes.default.svc", Validity::current());
    // Every kubelet has a certificate for localhost from the same CA.
    pki.certify(&kubelet, "localhost", Validity::current());
    pki.certify(&other_address, "127.0.0.2", Validity::current());
    let other_ca = Pki::default().apiserver();
    let trusted = [&by_address, &by_service];
    let untrusted = [&kubelet, &other_address, &other_ca];
    let builder = apiserver_proxy(Uring, &pki, untrusted.into_iter().chain(trusted));
    let hawser = builder.args(["--balance", "least-connections"]).start();

    hawser.wait_until_ready(trusted);
    for server in untrusted {
        hawser.wait_for_state(server.address, "not-ready", WAIT_TIMEOUT);
        assert!(server.recorded().requests.is_empty());
    }
    let sessions: [_; 10] = array::from_fn(|_| Session::open(hawser.address()));
    for session in sessions {
        assert!(trusted.iter().any(|server| server.address == session.backend));
    }
}

#[test]
fn a_server_that_alone_rejects_our_credentials_is_not_ready() {
    let pki = Pki::default();
    let [accepting, rejecting] = [pki.apiserver(), pki.apiserver()];
    rejecting.set_probes(Probes::Fail(401));
    let hawser = apiserver_proxy(Uring, &pki, [&accepting, &rejecting]).start();

    hawser.wait_until_ready([&accepting]);
    hawser.wait_for_state(rejecting.address, "not-ready", WAIT_TIMEOUT);
    assert!(hawser.events_named("credentials").is_empty());
}

#[test]
fn a_certificate_written_before_its_key_is_taken_up_once_they_match() {
    let pki = Pki::default();
    let mut server = pki.apiserver();
    let hawser = apiserver_proxy(Uring, &pki, [&server]).start();
    hawser.wait_until_ready([&server]);
    let renewed = pki.ca.client("system:node:renewed", Some("system:nodes"), Validity::current());

    fs::write(&pki.client.cert_path, &renewed.cert_pem).unwrap();
    thread::sleep(Duration::from_secs(5));
    assert_presents(&pki.client, &mut server);

    let key_written = Instant::now();
    fs::write(&pki.client.key_path, &renewed.key_pem).unwrap();
    hawser.wait_for_event("the reload", WAIT_TIMEOUT, |event| {
        event.is("credentials_reloaded") && event.at > key_written
    });
    assert_presents(&renewed, &mut server);
    hawser.wait_until_ready([&server]);
}

#[test]
fn a_replaced_ca_is_taken_up() {
    let old = Pki::default();
    let new = Pki::default();
    let server = new.secure(Server::start());
    let hawser = proxy(Uring, [&server], "--probe https --ca").arg(old.ca.path()).start();
    hawser.wait_for_event("the warning", WAIT_TIMEOUT, |event| event.is("credentials"));

    fs::write(old.ca.path(), new.ca.pem()).unwrap();

    hawser.wait_until_ready([&server]);
}

#[test]
fn files_that_a_kubeconfig_points_to_may_appear_later() {
    let pki = Pki::default();
    let directory = TempDir::new().unwrap();
    let server = pki.apiserver();
    let kubeconfig = Pki::kubeconfig_with_files(server.address, "");
    let hawser = start_with_kubeconfig(&server, directory.path(), &kubeconfig);
    let warning =
        hawser.wait_for_event("the warning", WAIT_TIMEOUT, |event| event.is("credentials"));
    assert!(warning.text("reason").contains(".crt"), "{warning:?}");
    let mut session = Session::open(hawser.address());

    pki.write_files(directory.path());

    hawser.wait_until_ready([&server]);
    session.assert_works();
}
