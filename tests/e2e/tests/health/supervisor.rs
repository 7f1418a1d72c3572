//! The RKE2 and k3s supervisor probe, and the registration address.

use std::array;
use std::io::Write;
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hawser_e2e::{
    Ending, HawserExt, Kind, Link, Pki, Probes, Role, Server, Session, assert_new_client_is_reset,
    proxy, server_at,
};
use hawser_rig::Driver::Uring;
use hawser_rig::{Ca, Hawser, HawserBuilder, WAIT_TIMEOUT, wait_for, wait_until};
use ring::digest::{SHA256, digest};
use tempfile::NamedTempFile;

const PASSWORD: &str = "a-secret:with-a-colon";
const BOOTSTRAP: &str = "abcdef.0123456789abcdef";
const READYZ: &str = "/v1-rke2/readyz";

fn basic() -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("node:{PASSWORD}")))
}

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    digest(&SHA256, bytes.as_ref()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn supervisor_proxy<'a>(servers: impl IntoIterator<Item = &'a Server>) -> HawserBuilder {
    proxy(Uring, servers, "--probe supervisor")
}

fn start_with_token(builder: HawserBuilder, token: &str) -> (Hawser, NamedTempFile) {
    let mut file = NamedTempFile::new().unwrap();
    writeln!(file, "{token}").unwrap();
    (builder.arg("--token-file").arg(file.path()).start(), file)
}

fn token_uses(server: &Server) -> usize {
    server.recorded().requests.iter().filter_map(|request| request.header("authorization")).count()
}

#[track_caller]
fn assert_token_is_used_safely(hawser: &Hawser, server: &Server) {
    for request in server.recorded().requests {
        assert!(!request.path.ends_with("/connect"), "opened the tunnel");
        if request.header("authorization").is_some() {
            assert!(request.path.ends_with("/readyz"), "sent the token to {}", request.path);
            assert!(request.client_certificate.is_none(), "sent a token and a certificate");
        }
    }
    for event in hawser.events() {
        assert!(!event.line.contains(PASSWORD) && !event.line.contains(BOOTSTRAP), "{event:?}");
    }
}

#[test]
fn a_client_certificate_serves_for_rke2_and_k3s() {
    let pki = Pki::default();
    let servers = ["rke2", "k3s"].map(|program| pki.supervisor(program, &basic()));
    let hawser = supervisor_proxy(&servers).args(pki.flags()).start();

    hawser.wait_until_ready(&servers);
    assert!(!servers[0].recorded().requests_for(READYZ).is_empty());
    assert!(!servers[1].recorded().requests_for("/v1-k3s/readyz").is_empty());
    for server in &servers {
        assert_token_is_used_safely(&hawser, server);
    }
}

#[test]
fn every_form_of_token_is_sent_as_an_agent_would() {
    let pki = Pki::default();
    let hash = sha256(pki.ca.pem());
    let bearer = format!("Bearer {BOOTSTRAP}");
    let forms = [
        (format!("K10{hash}::node:{PASSWORD}"), basic()),
        (format!("K10{hash}::server:{PASSWORD}"), basic()),
        (format!("K10{hash}::{BOOTSTRAP}"), bearer.clone()),
        (format!("K10::node:{PASSWORD}"), basic()),
        (format!("K10::{BOOTSTRAP}"), bearer.clone()),
        (PASSWORD.into(), basic()),
        (BOOTSTRAP.into(), bearer),
    ];
    for (token, authorization) in forms {
        println!("with the token {token}");
        let servers = ["rke2", "k3s"].map(|program| pki.supervisor(program, &authorization));
        let mut builder = supervisor_proxy(&servers);
        if !token.contains(&hash) {
            builder = builder.arg("--ca").arg(pki.ca.path());
        }
        let (hawser, _file) = start_with_token(builder, &token);

        hawser.wait_until_ready(&servers);
        for server in &servers {
            assert_token_is_used_safely(&hawser, server);
        }
    }
}

#[test]
fn the_hash_of_a_bundle_is_that_of_its_root() {
    let pki = Pki::default();
    let ca_bundle = pki.ca.pem() + &Ca::new("retired").pem();
    let role = Role::Supervisor { program: "rke2", ca_bundle, authorization: basic() };
    let server = pki.secure(Server::start()).with_role(role);
    let token = format!("K10{}::node:{PASSWORD}", sha256(pki.ca.der()));

    let (hawser, _file) = start_with_token(supervisor_proxy([&server]), &token);

    hawser.wait_until_ready([&server]);
}

#[test]
fn a_token_and_a_certificate_are_never_sent_together() {
    let pki = Pki::default();
    let server = pki.supervisor("rke2", &basic());
    let (hawser, _file) = start_with_token(supervisor_proxy([&server]).args(pki.flags()), PASSWORD);

    hawser.wait_until_ready([&server]);
    assert_token_is_used_safely(&hawser, &server);
}

#[test]
fn the_token_is_used_once_per_connection_however_many_hints_come() {
    let pki = Pki::default();
    let server = pki.supervisor("rke2", &basic());
    let token = format!("K10{}::node:{PASSWORD}", sha256(pki.ca.pem()));
    let (hawser, _file) = start_with_token(supervisor_proxy([&server]), &token);
    hawser.wait_until_ready([&server]);
    let _session = Session::open(hawser.address());

    wait_until("many heartbeats", 2 * WAIT_TIMEOUT, || {
        Link::open(hawser.address()).server.reset();
        server.recorded().requests_for("/ping").len() >= 15
    });

    assert!(token_uses(&server) <= 2, "used {} times", token_uses(&server));
    assert_token_is_used_safely(&hawser, &server);
}

#[test]
fn a_rejected_token_is_retried_sparingly() {
    let pki = Pki::default();
    let server = pki.supervisor("rke2", "Basic something-else");
    let builder = supervisor_proxy([&server]).arg("--ca").arg(pki.ca.path());
    let (hawser, _file) = start_with_token(builder, PASSWORD);
    hawser.wait_for_event("the warning", WAIT_TIMEOUT, |event| event.is("credentials"));
    let mut session = Session::open(hawser.address());

    hawser.assert_no_resets_for(Duration::from_secs(15));

    session.assert_works();
    assert!(token_uses(&server) <= 12, "used {} times in 15 s", token_uses(&server));
    assert_token_is_used_safely(&hawser, &server);
}

#[test]
fn a_server_that_does_not_match_the_tokens_hash_never_gets_the_token() {
    let ours = Pki::default();
    let theirs = Pki::default();
    let role =
        Role::Supervisor { program: "rke2", ca_bundle: ours.ca.pem(), authorization: basic() };
    // The second server offers the right CA bundle, which is public, but has no certificate from
    // that CA.
    let servers =
        [theirs.supervisor("rke2", &basic()), theirs.secure(Server::start()).with_role(role)];
    let token = format!("K10{}::node:{PASSWORD}", sha256(ours.ca.pem()));
    let (hawser, _file) = start_with_token(supervisor_proxy(&servers), &token);

    hawser.wait_for_event("the warning", WAIT_TIMEOUT, |event| event.is("credentials"));
    thread::sleep(Duration::from_secs(5));

    for server in &servers {
        assert_eq!(token_uses(server), 0);
        assert_ne!(hawser.state(server.address), "ready");
    }
}

#[test]
fn a_frozen_supervisor_is_left() {
    let pki = Pki::default();
    let mut servers: [_; 2] = array::from_fn(|_| pki.supervisor("rke2", &basic()));
    let hawser = supervisor_proxy(&servers).args(pki.flags()).start();
    hawser.wait_until_ready(&servers);
    let mut session = Session::open(hawser.address());

    server_at(&mut servers, session.backend).freeze();

    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
}

#[test]
fn a_supervisor_that_restarts_must_pass_readiness_again() {
    let pki = Pki::default();
    let mut server = pki.supervisor("rke2", &basic());
    let hawser = supervisor_proxy([&server]).args(pki.flags()).start();
    hawser.wait_until_ready([&server]);

    server.kill();
    server.set_path(READYZ, 503, "runtime core not ready");
    server.listen();

    hawser.wait_for_state(server.address, "not-ready", WAIT_TIMEOUT);
}

#[test]
fn a_joining_server_gets_no_traffic_while_another_is_ready() {
    let pki = Pki::default();
    let [joining, serving] = array::from_fn(|_| pki.supervisor("rke2", &basic()));
    joining.set_path(READYZ, 503, "runtime core not ready");
    let builder = supervisor_proxy([&joining, &serving]).args(pki.flags());
    let hawser = builder.args(["--balance", "least-connections"]).start();
    hawser.wait_until_ready([&serving]);

    let sessions: [_; 20] = array::from_fn(|_| Session::open(hawser.address()));

    assert!(sessions.iter().all(|session| session.backend == serving.address));
}

#[test]
fn a_joining_server_never_reaches_itself_when_told_to_refuse() {
    let pki = Pki::default();
    let joining = pki.supervisor("rke2", &basic());
    joining.set_path(READYZ, 503, "runtime core not ready");
    // The probes hang, so the first connections arrive while the server's state is unknown.
    joining.set_probes(Probes::Hang);
    let builder = supervisor_proxy([&joining]).args(pki.flags());
    let hawser = builder.args(["--when-none-ready", "refuse"]).start();
    assert!(Session::try_open(hawser.address()).is_err());

    joining.set_probes(Probes::Answer);
    hawser.wait_for_state(joining.address, "not-ready", WAIT_TIMEOUT);
    assert_new_client_is_reset(hawser.address());
    assert!(Session::try_open(hawser.address()).is_err());
    assert!(joining.recorded().connections_of(Kind::Traffic).is_empty());

    joining.restore_path(READYZ);
    wait_for("service to begin", WAIT_TIMEOUT, || Session::try_open(hawser.address()).ok());
}
