//! When hawser takes a shared port, and when it leaves it alone.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use hawser_e2e::{NameServer, Session, proxy};
use hawser_rig::Driver::Uring;
use hawser_rig::{Hawser, WAIT_TIMEOUT, wait_until};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};

use crate::{IPV4, IPV6, assert_never_logged, on_a_node, wait_for_named};

#[track_caller]
fn assert_fails_saying(hawser: &Hawser, words: &[&str]) {
    assert_eq!(hawser.wait_for_exit(WAIT_TIMEOUT).code(), Some(1));
    let says_it = |line: &str| words.iter().all(|word| line.contains(word));
    assert!(hawser.events().iter().any(|event| says_it(&event.line)), "no line has {words:?}");
    assert_never_logged(hawser, &["listening"]);
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_second_instance_exits_and_disturbs_nothing() {
    on_a_node(IPV4, |node| {
        let _builtin = node.builtin();
        let _first = node.sharing(Uring).start();

        let second = node.sharing(Uring).spawn();

        assert_fails_saying(&second, &["another hawser", "127.0.0.1:6443"]);
        node.assert_hawser_serves();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn without_the_flag_a_busy_port_is_an_error_that_names_it() {
    on_a_node(IPV4, |node| {
        let _builtin = node.builtin();

        let hawser = node.hawser(Uring, "").spawn();

        assert_fails_saying(&hawser, &["127.0.0.1:6443", "in use", "--share-port"]);
        node.assert_builtin_serves();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_listener_that_does_not_share_is_an_error() {
    on_a_node(IPV4, |node| {
        let _owner = TcpListener::bind(node.port).unwrap();

        assert_fails_saying(&node.sharing(Uring).spawn(), &["127.0.0.1:6443", "SO_REUSEPORT"]);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn it_joins_only_once_a_backend_is_known() {
    on_a_node(IPV4, |node| {
        let _builtin = node.builtin();
        let dns = NameServer::start();
        let flags = "--share-port --listen 127.0.0.1:6443 --backend api.cluster.test:7001";
        let hawser = proxy(Uring, [], flags).launcher(NameServer::client(&node.host)).spawn();

        assert!(wait_for_named(&hawser, "not_listening").text("reason").contains("no backend"));
        node.assert_builtin_serves();

        dns.set("api.cluster.test", &[IPV4], 60);
        wait_for_named(&hawser, "listening");
        node.assert_hawser_serves();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_listener_that_does_not_share_is_an_error_even_with_no_ready_backend() {
    on_a_node(IPV4, |mut node| {
        node.ours.kill();
        let _owner = TcpListener::bind(node.port).unwrap();

        assert_fails_saying(&node.sharing(Uring).spawn(), &["127.0.0.1:6443", "SO_REUSEPORT"]);
    });
}

fn lock_name() -> SocketAddrUnix {
    SocketAddrUnix::new_abstract_name(b"hawser/shared/127.0.0.1:6443").unwrap()
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_stranger_on_the_name_of_the_lock_does_not_stop_a_start() {
    on_a_node(IPV4, |node| {
        let stranger = net::socket(AddressFamily::UNIX, SocketType::STREAM, None).unwrap();
        net::bind(&stranger, &lock_name()).unwrap();

        let _hawser = node.sharing(Uring).start();

        node.assert_hawser_serves();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn the_lock_holds_however_often_it_is_tried() {
    on_a_node(IPV4, |node| {
        let _first = node.sharing(Uring).start();
        // These are more than the lock's queue holds. A connect waits while that is full.
        for _ in 0..100 {
            let client = net::socket(AddressFamily::UNIX, SocketType::STREAM, None).unwrap();
            net::connect(&client, &lock_name()).unwrap();
        }

        assert_fails_saying(&node.sharing(Uring).spawn(), &["another hawser"]);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_wildcard_listener_is_never_shared_with() {
    let cases = [
        (IPV4, "0.0.0.0:6443", "127.0.0.1:6443"),
        (IPV4, "0.0.0.0:6443", "0.0.0.0:6443"),
        // Go binds this address to listen on every address of both families.
        (IPV4, "[::]:6443", "127.0.0.1:6443"),
        (IPV6, "[::]:6443", "[::1]:6443"),
    ];
    for (loopback, wildcard, listen) in cases {
        on_a_node(loopback, |node| {
            let _server = node.builtin_on(wildcard.parse().unwrap());

            let flags = format!("--share-port --listen {listen}");
            let hawser = proxy(Uring, [&node.ours], &flags).in_host(&node.host).spawn();

            assert!(wait_for_named(&hawser, "not_listening").text("reason").contains(wildcard));
            node.assert_builtin_serves();
        });
    }
}

#[test]
#[ignore = "needs root, ip and nft"]
fn it_makes_way_for_a_wildcard_listener_that_comes_later_and_cuts_nothing() {
    on_a_node(IPV4, |node| {
        let hawser = node.sharing(Uring).start();
        let mut session = Session::open(node.port);

        let server = node.builtin_on(SocketAddr::from((Ipv4Addr::UNSPECIFIED, 6443)));
        assert!(wait_for_named(&hawser, "released").text("reason").contains("0.0.0.0:6443"));
        node.wait_for_builtin_to_serve();
        session.assert_works();

        server.kill();
        wait_until("hawser to rejoin", WAIT_TIMEOUT, || {
            hawser.events_named("listening").len() == 2
        });
        node.assert_hawser_serves();
    });
}
