//! Graceful shutdown on SIGTERM.

use std::array;
use std::io::ErrorKind;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use hawser_e2e::{Ending, HawserExt, Link, RefusingPort, Server, on_both_drivers, proxy};
use hawser_rig::{Driver, Hawser, WAIT_TIMEOUT, wait_until};

on_both_drivers!(
    sigterm_closes_the_listener_and_lets_a_transfer_finish,
    connections_that_outlast_the_grace_period_are_reset,
    a_second_signal_ends_the_grace_period,
    the_port_can_be_taken_again_at_once,
);

const GRACE: Duration = Duration::from_secs(5);

/// Listens on a reserved port, so that no other test can take it after hawser closes it.
fn start(driver: Driver, server: &Server, port: &RefusingPort) -> Hawser {
    proxy(driver, [server], &format!("--probe none --workers 2 --listen {}", port.address)).start()
}

fn terminate_and_wait_for_refusal(hawser: &Hawser) {
    hawser.terminate();
    wait_until("the listener to close", WAIT_TIMEOUT, || {
        TcpStream::connect(hawser.address())
            .is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused)
    });
}

fn sigterm_closes_the_listener_and_lets_a_transfer_finish(driver: Driver) {
    let server = Server::start();
    let port = RefusingPort::on_loopback();
    let hawser = start(driver, &server, &port);
    let Link { mut client, server: mut backend, .. } = Link::open(hawser.address());

    let signalled = Instant::now();
    terminate_and_wait_for_refusal(&hawser);
    backend.transfer(&mut client, 1 << 20);
    drop(backend);
    assert_eq!(client.read_to_end(), Ending::Fin);
    drop(client);

    assert_eq!(hawser.wait_for_exit(WAIT_TIMEOUT).code(), Some(0));
    assert!(signalled.elapsed() < GRACE, "waited with no connection open");
    assert!(hawser.events().last().unwrap().is("stopped"));
}

fn connections_that_outlast_the_grace_period_are_reset(driver: Driver) {
    let server = Server::start();
    let port = RefusingPort::on_loopback();
    let hawser = start(driver, &server, &port);
    let mut links: [_; 2] = array::from_fn(|_| Link::open(hawser.address()));
    links[1].server.send_until_stalled();

    let signalled = Instant::now();
    hawser.stop_cleanly();

    assert!(signalled.elapsed() > GRACE * 9 / 10, "waited only {:?}", signalled.elapsed());
    for link in &mut links {
        link.assert_reset_at_both_ends();
    }
}

fn a_second_signal_ends_the_grace_period(driver: Driver) {
    let server = Server::start();
    let port = RefusingPort::on_loopback();
    let hawser = start(driver, &server, &port);
    let mut link = Link::open(hawser.address());

    let signalled = Instant::now();
    terminate_and_wait_for_refusal(&hawser);
    hawser.stop_cleanly();

    assert!(signalled.elapsed() < GRACE * 9 / 10, "waited {:?}", signalled.elapsed());
    link.assert_reset_at_both_ends();
}

/// The kernel tears a ring down in the background, and an accept that is still armed keeps its
/// listener open.
fn the_port_can_be_taken_again_at_once(driver: Driver) {
    let server = Server::start();
    let port = RefusingPort::on_loopback();
    for _ in 0..5 {
        let hawser = start(driver, &server, &port);
        Link::open(hawser.address()).assert_works();
        hawser.stop_cleanly();
    }
}
