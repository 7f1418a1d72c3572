//! Relaying bytes, and the choice between copying and splicing.

use std::net::{SocketAddr, TcpListener, TcpStream};

use hawser_e2e::{End, Ending, HawserExt, Link, Server, on_both_drivers, proxy};
use hawser_rig::{Driver, Hawser, WAIT_TIMEOUT, wait_for};

on_both_drivers!(
    ipv4_and_ipv6_are_relayed_in_every_combination,
    a_backend_may_be_named,
    the_server_may_speak_first,
    a_request_finished_before_the_dial_is_answered,
    small_messages_are_copied,
    bulk_is_spliced_in_either_direction,
    a_direction_returns_to_copying_after_bulk,
    bulk_is_copied_when_there_are_no_pipes,
);

const BULK: usize = 32 << 20;

fn ipv4_and_ipv6_are_relayed_in_every_combination(driver: Driver) {
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let server = Server::start_at(address.parse().unwrap());
        let flags = "--probe http --listen 127.0.0.1:0 --listen [::1]:0";
        let hawser = proxy(driver, [&server], flags).start();
        hawser.wait_until_ready([&server]);

        assert_eq!(hawser.addresses().into_iter().filter(SocketAddr::is_ipv6).count(), 1);
        for listener in hawser.addresses() {
            Link::open(listener).assert_works();
        }
    }
}

fn a_backend_may_be_named(driver: Driver) {
    let server = Server::start();
    let name = format!("localhost:{}", server.address.port());
    let hawser = Hawser::builder(driver).backends([name]).args(["--probe", "none"]).start();

    Link::open(hawser.address()).assert_works();
}

/// Starts hawser in front of a plain listener, so that the test chooses the very first bytes.
fn bare_backend(driver: Driver) -> (Hawser, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let builder = Hawser::builder(driver).backends([listener.local_addr().unwrap()]);
    (builder.args(["--probe", "none"]).start(), listener)
}

fn accept(listener: &TcpListener) -> TcpStream {
    wait_for("the dial", WAIT_TIMEOUT, || listener.accept().ok()).0
}

fn the_server_may_speak_first(driver: Driver) {
    let (hawser, listener) = bare_backend(driver);
    let mut client = End::new(TcpStream::connect(hawser.address()).unwrap());
    let mut server = client.peer(accept(&listener));

    server.send(1);
    client.receive(1);
}

fn a_request_finished_before_the_dial_is_answered(driver: Driver) {
    let (hawser, listener) = bare_backend(driver);
    for length in [0, 1, 40_000] {
        hawser.freeze();
        let mut client = End::new(TcpStream::connect(hawser.address()).unwrap());
        client.send(length);
        client.half_close();
        hawser.thaw();

        let mut server = client.peer(accept(&listener));
        assert_eq!((server.read_to_end(), server.received.position()), (Ending::Fin, length));
        server.send(500);
        drop(server);
        assert_eq!((client.read_to_end(), client.received.position()), (Ending::Fin, 500));
    }
}

fn exchange_small_messages(link: &mut Link, count: usize) {
    for _ in 0..count {
        link.client.send(1000);
        link.server.receive(1000);
        link.server.send(1000);
        link.client.receive(1000);
    }
}

fn small_messages_are_copied(driver: Driver) {
    let server = Server::start();
    let hawser = proxy(driver, [&server], "--probe none").start();
    exchange_small_messages(&mut Link::open(hawser.address()), 500);

    let totals = hawser.stop_cleanly();
    assert_eq!(totals.spliced_bytes, 0);
    assert!(totals.copied_bytes >= 1_000_000, "{totals:?}");
}

fn bulk_is_spliced_in_either_direction(driver: Driver) {
    let server = Server::start();
    let hawser = proxy(driver, [&server], "--probe none").start();
    let mut link = Link::open(hawser.address());
    link.client.transfer(&mut link.server, BULK);
    link.server.transfer(&mut link.client, BULK);
    drop(link);

    let totals = hawser.stop_cleanly();
    assert!(totals.spliced_bytes > BULK as u64 * 3 / 2, "{totals:?}");
}

fn a_direction_returns_to_copying_after_bulk(driver: Driver) {
    let server = Server::start();
    let hawser = proxy(driver, [&server], "--probe none").start();
    let mut link = Link::open(hawser.address());
    link.server.transfer(&mut link.client, 1 << 20);
    exchange_small_messages(&mut link, 500);
    drop(link);

    let totals = hawser.stop_cleanly();
    assert!((1..(1 << 20) + 50_000).contains(&totals.spliced_bytes), "{totals:?}");
}

fn bulk_is_copied_when_there_are_no_pipes(driver: Driver) {
    let server = Server::start();
    let hawser = proxy(driver, [&server], "--probe none --test-pipes 0").start();
    let mut link = Link::open(hawser.address());
    link.server.transfer(&mut link.client, BULK);
    drop(link);

    assert_eq!(hawser.stop_cleanly().spliced_bytes, 0);
}
