//! The generic probes: `none`, `tcp`, `http`, `https` and `websocket`.

use std::thread;
use std::time::Duration;

use hawser_e2e::{Ending, HawserExt, Kind, Pki, Probes, Server, Session, proxy, server_at};
use hawser_rig::Driver::Uring;
use hawser_rig::{HawserBuilder, WAIT_TIMEOUT, wait_for, wait_until};

#[test]
fn none_sends_nothing() {
    let server = Server::start();
    let hawser = proxy(Uring, [&server], "--probe none").start();
    let _session = Session::open(hawser.address());
    thread::sleep(Duration::from_secs(2));

    assert_eq!(server.recorded().connections.len(), 1);
}

#[test]
fn tcp_is_the_default_and_follows_the_listener() {
    let mut server = Server::start();
    server.close_listener();
    let hawser = proxy(Uring, [&server], "").start();
    hawser
        .wait_for_event("a verdict", WAIT_TIMEOUT, |event| event.is_about("state", server.address));
    assert_ne!(hawser.state(server.address), "ready");

    server.listen();
    hawser.wait_until_ready([&server]);
    assert!(server.recorded().connections.iter().all(|connection| connection.kind == Kind::Silent));
}

#[test]
fn tcp_holds_a_connection_only_to_the_backend_in_use() {
    let servers = [Server::start(), Server::start()];
    let hawser = proxy(Uring, &servers, "--probe tcp --balance affinity").start();
    hawser.wait_until_ready(&servers);
    let session = Session::open(hawser.address());

    wait_until("one held connection, to the backend in use", WAIT_TIMEOUT, || {
        servers.iter().all(|server| {
            let seen = server.recorded();
            let held = seen.connections_of(Kind::Silent).into_iter().filter(|c| c.ending.is_none());
            held.count() == usize::from(server.address == session.backend)
        })
    });
}

#[test]
fn tcp_forgives_a_server_that_closes_silent_connections() {
    let servers = [Server::start(), Server::start()];
    for server in &servers {
        server.close_silent_connections_after(Duration::from_millis(100));
    }
    let hawser = proxy(Uring, &servers, "--probe tcp --balance affinity").start();
    hawser.wait_until_ready(&servers);
    let verdicts = hawser.events_named("state").len();
    let mut session =
        wait_for("a session", WAIT_TIMEOUT, || Session::try_open(hawser.address()).ok());

    hawser.assert_no_resets_for(Duration::from_secs(8));

    session.assert_works();
    assert_eq!(hawser.events_named("state").len(), verdicts);
    let dials: usize = servers.iter().map(|server| server.recorded().connections.len()).sum();
    assert!(dials < 25, "{dials} dials: the held connection is reopened without back-off");
}

#[test]
fn http_wants_2xx_on_the_probe_path() {
    let statuses = [200, 204, 302, 404, 500];
    let servers = statuses.map(|status| {
        let server = Server::start();
        server.set_path("/healthz", status, "");
        server
    });
    let hawser = proxy(Uring, &servers, "--probe http --probe-path /healthz?full=1").start();

    for (server, status) in servers.iter().zip(statuses) {
        let state = if status < 300 { "ready" } else { "not-ready" };
        hawser.wait_for_state(server.address, state, WAIT_TIMEOUT);
        let request = &server.recorded().requests[0];
        assert_eq!((&*request.method, &*request.query), ("GET", "full=1"));
        assert_eq!(request.header("host"), Some(&*server.address.to_string()));
    }
}

#[test]
fn http_keeps_its_connections() {
    let server = Server::start();
    let hawser = proxy(Uring, [&server], "--probe http").start();
    let _session = Session::open(hawser.address());

    wait_until("several probes", WAIT_TIMEOUT, || server.recorded().requests.len() >= 8);
    assert!(server.recorded().connections_of(Kind::Probe).len() <= 4, "{:?}", server.recorded());
}

#[test]
fn https_presents_the_client_certificate() {
    let pki = Pki::default();
    let server = pki.secure(Server::start());
    let hawser = proxy(Uring, [&server], "--probe https").args(pki.flags()).start();

    hawser.wait_until_ready([&server]);
    assert_eq!(
        server.recorded().requests[0].client_certificate,
        pki.client.chain_and_key().0.pop()
    );
}

#[test]
fn websocket_pings_on_a_kept_connection() {
    let server = Server::start();
    let hawser = proxy(Uring, [&server], "--probe websocket --probe-path /live").start();
    hawser.wait_until_ready([&server]);
    let _session = Session::open(hawser.address());

    wait_until("several pings", WAIT_TIMEOUT, || server.recorded().pings >= 8);
    let seen = server.recorded();
    assert!(seen.requests.iter().all(|request| request.is_websocket() && request.path == "/live"));
    assert!(seen.requests.len() < seen.pings, "{seen:?}");
}

#[test]
fn websocket_wants_the_upgrade_to_succeed() {
    let server = Server::start();
    server.set_path("/live", 200, "a page, not a websocket");
    let hawser = proxy(Uring, [&server], "--probe websocket --probe-path /live").start();

    hawser.wait_for_state(server.address, "not-ready", WAIT_TIMEOUT);
}

/// The client is idle, so only the heartbeat can detect the fault.
fn assert_leaves_a_hung_server(builder: HawserBuilder, servers: &mut [Server]) {
    let hawser = builder.args(["--balance", "affinity"]).start();
    hawser.wait_until_ready(&*servers);
    let mut session = Session::open(hawser.address());

    server_at(servers, session.backend).set_probes(Probes::Hang);
    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
    assert_ne!(Session::open(hawser.address()).backend, session.backend);

    server_at(servers, session.backend).set_probes(Probes::Answer);
    hawser.wait_for_state(session.backend, "ready", 2 * WAIT_TIMEOUT);
}

#[test]
fn http_leaves_a_hung_server_and_takes_it_back() {
    let mut servers = [Server::start(), Server::start()];
    assert_leaves_a_hung_server(proxy(Uring, &servers, "--probe http"), &mut servers);
}

#[test]
fn websocket_over_tls_leaves_a_hung_server_and_takes_it_back() {
    let pki = Pki::default();
    let mut servers = [pki.secure(Server::start()), pki.secure(Server::start())];
    let builder = proxy(Uring, &servers, "--probe websocket --ca").arg(pki.ca.path());
    assert_leaves_a_hung_server(builder, &mut servers);
}

#[test]
fn failover_after_sets_how_long_a_hang_is_borne() {
    let mut servers = [Server::start(), Server::start()];
    let flags = "--probe http --balance affinity --failover-after 8s";
    let hawser = proxy(Uring, &servers, flags).start();
    hawser.wait_until_ready(&servers);
    let mut session = Session::open(hawser.address());

    server_at(&mut servers, session.backend).set_probes(Probes::Hang);

    assert_eq!(session.ending_within(Duration::from_secs(6)), None);
    assert_eq!(session.ending_within(2 * WAIT_TIMEOUT), Some(Ending::Reset));
}
