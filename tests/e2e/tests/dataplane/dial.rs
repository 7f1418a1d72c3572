//! Dialling backends: retries, parallel dials, the dial timeout, and having no ready backend.

use std::array;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use hawser_e2e::{
    End, HawserExt, Kind, Link, RefusingPort, Server, SilentPort, assert_new_client_is_reset,
    on_both_drivers, proxy, server_at,
};
use hawser_rig::{Driver, WAIT_TIMEOUT, wait_for, wait_until};

on_both_drivers!(
    a_refused_dial_moves_to_the_next_backend,
    a_silent_backend_gets_a_parallel_dial,
    when_all_refuse_clients_are_reset_and_the_log_names_each_backend,
    a_client_is_reset_at_the_dial_limit,
    clients_that_give_up_during_the_dial_leave_nothing_behind,
    with_none_ready_the_least_bad_is_tried,
    with_none_ready_clients_can_be_refused,
);

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

fn a_refused_dial_moves_to_the_next_backend(driver: Driver) {
    let mut servers = [Server::start(), Server::start(), Server::start()];
    let hawser = proxy(driver, &servers, "--probe none --balance affinity").start();

    for _ in 0..2 {
        let in_use = Link::open(hawser.address()).backend;
        server_at(&mut servers, in_use).close_listener();
        let mut link = Link::open(hawser.address());
        assert_ne!(link.backend, in_use);
        link.assert_works();
    }
}

fn a_silent_backend_gets_a_parallel_dial(driver: Driver) {
    let server = Server::start();
    let silent = [SilentPort::on_loopback(), SilentPort::on_loopback()];
    let silent_addresses = silent.iter().map(|port| port.address);
    let builder = proxy(driver, [], "--probe none --workers 1").backends(silent_addresses);
    let hawser = builder.backends([server.address]).start();
    let descriptors = hawser.descriptors();

    // The open links make the silent backends the least loaded.
    let started = Instant::now();
    let mut links: [_; 3] = array::from_fn(|_| Link::open(hawser.address()));
    for link in &mut links {
        link.assert_works();
    }
    hawser.wait_for_descriptors(descriptors + 2 * links.len());

    assert!(started.elapsed() < DIAL_TIMEOUT, "a dial was waited out, or the losers were kept");
    assert_eq!(server.recorded().connections.len(), links.len());
}

fn when_all_refuse_clients_are_reset_and_the_log_names_each_backend(driver: Driver) {
    let ports = [RefusingPort::on_loopback(), RefusingPort::on_loopback()];
    let addresses = ports.each_ref().map(|port| port.address);
    let hawser = proxy(driver, [], "--probe none --workers 2").backends(addresses).start();
    let descriptors = hawser.descriptors();

    for _ in 0..200 {
        assert_new_client_is_reset(hawser.address());
    }

    let failure =
        hawser.wait_for_event("the reason", WAIT_TIMEOUT, |event| event.is("dial_failed"));
    let reason = failure.text("reason");
    assert!(addresses.iter().all(|address| reason.contains(&address.to_string())), "{reason}");
    assert_eq!(reason.matches("refused").count(), 2, "{reason}");
    hawser.wait_for_descriptors(descriptors);

    // A backend that has failed is still dialled when there is no better one.
    let listener = ports[1].listen(1);
    listener.set_nonblocking(true).unwrap();
    let _client = TcpStream::connect(hawser.address()).unwrap();
    wait_for("a dial", WAIT_TIMEOUT, || listener.accept().ok());

    hawser.stop();
    assert!(hawser.events().len() < 25, "the log is not rate-limited");
}

fn a_client_is_reset_at_the_dial_limit(driver: Driver) {
    let silent = SilentPort::on_loopback();
    let hawser = proxy(driver, [], "--probe none").backends([silent.address]).start();
    let descriptors = hawser.descriptors();

    let started = Instant::now();
    assert_new_client_is_reset(hawser.address());

    assert!(started.elapsed() > DIAL_TIMEOUT * 9 / 10, "gave up after {:?}", started.elapsed());
    let failure =
        hawser.wait_for_event("the reason", WAIT_TIMEOUT, |event| event.is("dial_failed"));
    assert!(failure.text("reason").contains(&silent.address.to_string()));
    hawser.wait_for_descriptors(descriptors);
}

fn clients_that_give_up_during_the_dial_leave_nothing_behind(driver: Driver) {
    let silent = [SilentPort::on_loopback(), SilentPort::on_loopback()];
    let builder = proxy(driver, [], "--probe none --test-ring-entries 8");
    let hawser = builder.backends(silent.iter().map(|port| port.address)).start();
    let descriptors = hawser.descriptors();

    let clients: [_; 40] =
        array::from_fn(|_| End::new(TcpStream::connect(hawser.address()).unwrap()));
    wait_until("parallel dials", WAIT_TIMEOUT, || hawser.descriptors() >= descriptors + 3 * 40);
    for end in clients.into_iter().step_by(2) {
        end.reset();
    }

    hawser.wait_for_descriptors(descriptors);
    hawser.stop_cleanly();
}

fn unready_server() -> Server {
    let server = Server::start();
    server.set_path("/up", 503, "");
    server
}

fn with_none_ready_the_least_bad_is_tried(driver: Driver) {
    let server = unready_server();
    let hawser = proxy(driver, [&server], "--probe http --probe-path /up").start();
    hawser.wait_for_state(server.address, "not-ready", WAIT_TIMEOUT);

    Link::open(hawser.address()).assert_works();
}

fn with_none_ready_clients_can_be_refused(driver: Driver) {
    let server = unready_server();
    let flags = "--probe http --probe-path /up --when-none-ready refuse";
    let hawser = proxy(driver, [&server], flags).start();
    hawser.wait_for_state(server.address, "not-ready", WAIT_TIMEOUT);

    assert_new_client_is_reset(hawser.address());
    assert!(Link::try_open(hawser.address()).is_err());
    assert!(server.recorded().connections_of(Kind::Traffic).is_empty());

    server.restore_path("/up");
    wait_for("service to begin", WAIT_TIMEOUT, || Link::try_open(hawser.address()).ok())
        .assert_works();
}
