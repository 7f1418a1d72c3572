//! hawser resets the other listener's connections, so that their clients return through it.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;
use std::{array, io, thread};

use hawser_e2e::{Ending, HawserExt, Probes, Server, Session};
use hawser_rig::Driver::Uring;
use hawser_rig::{Network, Upgradable, WAIT_TIMEOUT, run, wait_until};
use socket2::{Domain, Socket, Type};

use crate::common::command::assert_says;
use crate::{
    IPV4, Node, WITHOUT_NET_ADMIN, assert_never_logged, for_both_families, on_a_node,
    wait_for_named,
};

const AUTO: [&str; 2] = ["--reclaim", "auto"];
/// The promise is 30 s, which the policy's own tests hold it to. This allows for a busy machine.
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(60);

#[test]
#[ignore = "needs root, ip and nft"]
fn idle_and_busy_connections_are_reset_and_no_other_socket_is() {
    for_both_families(|node| {
        let elsewhere = [SocketAddr::new(node.port.ip(), 6444), "127.0.0.2:6443".parse().unwrap()];
        let _builtins = [node.port, elsewhere[0], elsewhere[1]].map(|at| node.builtin_on(at));
        let mut idle = Session::open(node.port);
        let busy = Session::open(node.port).request_in_background();
        let mut untouched = Vec::from(elsewhere.map(Session::open));
        let hawser = node.sharing(Uring).args(AUTO).start();
        untouched.push(Session::open(node.port));
        assert_eq!(wait_for_named(&hawser, "bypassing").number("connections"), 2);

        // hawser's own connections come and go meanwhile, and none may be taken for the other's.
        wait_until("the busy connection to be reset", RECLAIM_TIMEOUT, || {
            node.assert_hawser_serves();
            busy.has_failed()
        });

        assert_eq!(busy.stop().err().unwrap().kind(), io::ErrorKind::ConnectionReset);
        assert_eq!(idle.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
        node.wait_until_protected();
        untouched.iter_mut().for_each(Session::assert_works);
        let resets = hawser.events_named("reclaimed");
        assert_eq!(resets.iter().map(|event| event.number("connections")).sum::<u64>(), 2);
        assert_never_logged(&hawser, &["reclaim_stopped"]);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_failing_backend_ends_the_wait() {
    on_a_node(IPV4, |node| {
        let mut second = Server::start();
        let _builtin = node.builtin();
        // These requests never pause, so the connection outlasts the search for a quiet moment.
        let busy = Session::open(node.port).request_in_background();
        let hawser = node.sharing(Uring).backends([second.address]).args(AUTO).start();
        hawser.wait_until_ready([&node.ours, &second]);

        node.run(&format!("evict {}", second.address)).success();
        second.kill();

        assert_eq!(wait_for_named(&hawser, "reclaimed").text("reason"), "a backend has failed");
        assert!(busy.stop().is_err());
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn the_command_reclaims_a_thousand_connections_that_were_reported_until_then() {
    on_a_node(IPV4, |node| {
        let builder = node.sharing(Uring);
        let _builtin = node.builtin();
        let mut earlier: Vec<_> = (0..1_000).map(|_| Session::open(node.port)).collect();
        let _hawser = builder.start();
        let mut through_hawser: [_; 50] = array::from_fn(|_| Session::open(node.port));

        node.wait_until_unprotected("bypassed", "1000 connections, and --reclaim is off");
        assert_says(
            &node.doctor("").failure(1),
            &["FAIL  the node is unprotected", "remedy: run `hawser reclaim`"],
        );

        assert_says(
            &node.run("reclaim").success(),
            &["reclaimed 1000 connections on 127.0.0.1:6443"],
        );
        for session in &mut earlier {
            assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
        }
        through_hawser.iter_mut().for_each(Session::assert_works);
        assert_eq!(node.status()["unprotected"], serde_json::json!([]));
        assert_says(&node.run("reclaim").success(), &["no connection to 127.0.0.1:6443 bypasses"]);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn nothing_is_reset_while_no_backend_is_ready() {
    on_a_node(IPV4, |node| {
        let _builtin = node.builtin();
        let mut earlier = Session::open(node.port);
        let hawser = node.sharing(Uring).start();
        node.ours.set_probes(Probes::Fail(503));
        hawser.wait_for_state(node.ours.address, "not-ready", WAIT_TIMEOUT);

        assert_says(
            &node.run("reclaim").failure(1),
            &["cannot reclaim on 127.0.0.1:6443", "no backend is ready"],
        );
        earlier.assert_works();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn the_command_fails_where_no_port_is_shared() {
    on_a_node(IPV4, |node| {
        let _hawser = node.hawser(Uring, "").start();
        wait_until("the control socket", WAIT_TIMEOUT, || node.run("status").code == Some(0));
        assert_says(&node.run("reclaim").failure(1), &["shares no port"]);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn without_the_capability_status_doctor_and_the_command_say_so() {
    on_a_node(IPV4, |node| {
        let _builtin = node.builtin();
        let mut earlier = Session::open(node.port);
        let _hawser =
            node.sharing(Uring).args(AUTO).launcher(node.launcher(WITHOUT_NET_ADMIN)).start();

        node.wait_until_unprotected("bypassed", "CAP_NET_ADMIN");
        assert_eq!(node.status()["services"][0]["ports"][0]["reclaim"], "unavailable");
        let cannot = "cannot be reclaimed: hawser lacks CAP_NET_ADMIN";
        assert_says(&node.run("status").success(), &[cannot]);
        assert_says(&node.doctor("--reclaim auto").failure(1), &[cannot]);
        assert_says(&node.run("reclaim").failure(1), &["CAP_NET_ADMIN"]);
        earlier.assert_works();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn upgrades_neither_prevent_a_reclaim_nor_cost_hawser_a_connection() {
    on_a_node(IPV4, |node| {
        let _builtin = node.builtin();
        let mut earlier = Session::open(node.port);
        let hawser = Upgradable::start(node.sharing(Uring).args(AUTO), "");
        wait_for_named(&hawser, "listening");
        let mut through_hawser: [_; 50] = array::from_fn(|_| Session::open(node.port));

        for _ in 0..3 {
            hawser.upgrade();
        }

        assert_eq!(earlier.ending_within(RECLAIM_TIMEOUT), Some(Ending::Reset));
        through_hawser.iter_mut().for_each(Session::assert_works);
        assert_eq!(wait_for_named(&hawser, "reclaimed").number("connections"), 1);
    });
}

/// For IPv4 the kernel prefers the newest listener that matches. So this one gets every client from
/// the network, while hawser's canary, which comes through loopback, still reaches hawser.
fn listen_on_eth0(address: SocketAddr) -> TcpListener {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_port(true).unwrap();
    socket.bind_device(Some(b"eth0")).unwrap();
    socket.bind(&address.into()).unwrap();
    socket.listen(16).unwrap();
    socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    socket.into()
}

#[test]
#[ignore = "needs root, ip and nft"]
fn it_stops_and_says_so_when_a_client_returns_to_the_other_listener() {
    let network = Network::new();
    let (host, client) = (network.host(), network.host());
    // On the loopback device, this address is reached through eth0 only by other hosts.
    let ip = network.unused_ip(1);
    run(host.command("ip").args(["address", "add", &format!("{ip}/32"), "dev", "lo"]));
    host.enter(|| {
        let [ours, theirs] = [Server::start(), Server::start()];
        let node = Node { host: host.clone(), port: (ip, 6443).into(), ours, theirs };
        let hawser = node.sharing(Uring).args(AUTO).start();
        node.wait_until_protected();
        let other = listen_on_eth0(node.port);
        let connect =
            || (client.enter(|| TcpStream::connect(node.port)).unwrap(), other.accept().unwrap());
        let is_reset = |client: &TcpStream| client.take_error().unwrap().is_some();
        let first = connect();

        node.run("reclaim").success();
        wait_until("the first reset", RECLAIM_TIMEOUT, || is_reset(&first.0));
        let second = connect();

        wait_for_named(&hawser, "reclaim_stopped");
        node.wait_until_unprotected("bypassed", "clients return");
        assert_eq!(node.status()["services"][0]["ports"][0]["reclaim"], "stopped");
        node.run(&format!("evict --force {}", node.ours.address)).success();
        node.run(&format!("enable {}", node.ours.address)).success();
        thread::sleep(Duration::from_secs(3));
        assert!(!is_reset(&second.0));
        assert_eq!(hawser.events_named("reclaimed").len(), 1);
    });
}
