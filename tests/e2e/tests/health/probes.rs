//! The generic probes: `none`, `tcp`, `http`, `https` and `websocket`.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use hawser_e2e::{Ending, HawserExt, Kind, Pki, Probes, Server, Session, proxy, server_at};
use hawser_rig::Driver::Uring;
use hawser_rig::{Hawser, HawserBuilder, WAIT_TIMEOUT, wait_until};
use socket2::SockRef;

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
fn tcp_has_no_effect_on_a_server_that_takes_one_connection_at_a_time() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    // A few probes would fill this queue if they completed their handshakes.
    SockRef::from(&listener).listen(2).unwrap();
    let hawser = Hawser::builder(Uring).backends([address]).arg("--probe-interval=100ms").start();
    hawser.wait_for_state(address, "ready", WAIT_TIMEOUT);

    for request in 1..=3 {
        let mut client = TcpStream::connect(hawser.address()).unwrap();
        client.write_all(&[request]).unwrap();
        let mut received = [0];
        // A probe's connection can be accepted, already reset, if hawser was stalled in the middle.
        let _served = loop {
            let (mut accepted, _) = listener.accept().unwrap();
            accepted.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
            match accepted.read(&mut received) {
                Ok(length) => break (length == 1).then_some(accepted).expect("a client's request"),
                Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
            }
        };
        assert_eq!(received, [request]);
        thread::sleep(Duration::from_secs(1));
    }
    assert_eq!(hawser.state(address), "ready");
}

#[test]
fn tcp_finds_that_a_server_with_connections_has_closed_its_listener() {
    let mut server = Server::start();
    let hawser = proxy(Uring, [&server], "").start();
    let mut session = Session::open(hawser.address());
    hawser.wait_until_ready([&server]);

    server.close_listener();

    hawser.wait_for_state(server.address, "down", WAIT_TIMEOUT);
    session.assert_works();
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
