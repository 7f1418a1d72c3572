//! Real HTTP CONNECT and SOCKS5 proxies, on a node that can reach nothing else.

mod topology;

use std::array;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use hawser_e2e::{Ending, HawserExt, Link, NameServer, Session, on_both_drivers, proxy, server_at};
use hawser_rig::Driver::{self, Uring};
use hawser_rig::{Validity, WAIT_TIMEOUT, wait_for, wait_until};

use self::topology::{
    INNER_NAME, LOGIN, PROXY_PORT, assert_no_login_in_the_log, with_each_proxy, with_proxy,
};
use crate::{publish, wait_for_list, wait_for_named, warnings};

on_both_drivers!(
    #[ignore = "needs root, ip, nft, tinyproxy and microsocks"]
    data_probes_and_discovery_all_go_through_the_proxy,
    #[ignore = "needs root, ip, nft, tinyproxy and microsocks"]
    a_backend_that_speaks_first_is_heard_whole,
    #[ignore = "needs root, ip, nft, tinyproxy and microsocks"]
    a_wrong_login_is_reported_as_the_proxys,
);

fn data_probes_and_discovery_all_go_through_the_proxy(driver: Driver) {
    with_each_proxy(|topology| {
        let _proxy = topology.start_proxy();
        let mut servers = topology.apiservers();
        let list = servers.each_ref().map(|server| server.address);
        publish(&servers, 1, &list);
        let hawser = topology
            .start_proxied(proxy(driver, &servers[..1], "--discover").args(topology.pki.flags()));

        wait_for_list(&hawser, &list);
        hawser.wait_until_ready(&servers);
        let mut link = Link::open(hawser.address());
        link.client.transfer(&mut link.server, 4 << 20);
        link.server.transfer(&mut link.client, 4 << 20);
        drop(link);

        let mut session = Session::open(hawser.address());
        server_at(&mut servers, session.backend).freeze();
        assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
        assert_ne!(Session::open(hawser.address()).backend, session.backend);

        assert!(!topology.has_tried_direct_egress());
        hawser.stop_cleanly();
        assert_no_login_in_the_log(&hawser);
    });
}

fn a_backend_that_speaks_first_is_heard_whole(driver: Driver) {
    with_each_proxy(|topology| {
        let _proxy = topology.start_proxy();
        let backend = topology.hosts[0].address(25);
        let listener = topology.hosts[0].enter(|| TcpListener::bind(backend)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let hawser = topology.start_proxied(proxy(driver, [], "--probe none").backends([backend]));
        let greeting: Vec<u8> = (0..3_000).map(|_| fastrand::u8(..)).collect();

        // When the proxy's reply is dropped and retransmitted, it reaches hawser together with the
        // greeting.
        let reply = match topology.scheme {
            "http" => "@ih,0,32 0x48545450",
            _ => "@ih,0,32 0x05000001",
        };
        for is_held_back in [false, true] {
            if is_held_back {
                topology.nft(&format!(
                    "add table ip loss
                     add chain ip loss in {{ type filter hook input priority 0; }}
                     add rule ip loss in tcp sport {PROXY_PORT} {reply} counter drop"
                ));
            }
            let mut client = TcpStream::connect(hawser.address()).unwrap();
            let (mut server, _) = wait_for("the dial", WAIT_TIMEOUT, || listener.accept().ok());
            server.write_all(&greeting).unwrap();
            if is_held_back {
                wait_until("a loss", WAIT_TIMEOUT, || {
                    !topology.nft("list table ip loss").contains("packets 0 ")
                });
                topology.nft("delete table ip loss");
            }
            let mut heard = vec![0; greeting.len()];
            client.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
            client.read_exact(&mut heard).unwrap();
            assert!(heard == greeting);
        }
    });
}

fn a_wrong_login_is_reported_as_the_proxys(driver: Driver) {
    with_each_proxy(|topology| {
        let _proxy = topology.start_proxy();
        let servers = topology.apiservers();
        let builder = proxy(driver, &servers, "--egress-proxy").args(topology.pki.flags());

        let hawser =
            topology.start(builder, &[("HTTPS_PROXY", &topology.url("gatekeeper:hunter3"))]);

        topology.assert_blames_the_proxy(&hawser, "does not accept our login");
        assert!(servers.iter().all(|server| hawser.state(server.address) != "down"));
        assert!(!topology.has_tried_direct_egress());
        assert_no_login_in_the_log(&hawser);
    });
}

#[test]
#[ignore = "needs root, ip, nft, tinyproxy and microsocks"]
fn a_dead_proxy_is_reported_as_such_and_its_return_needs_no_restart() {
    with_each_proxy(|topology| {
        let gateway = topology.start_proxy();
        let servers = topology.apiservers();
        let hawser = topology.start_proxied(proxy(Uring, &servers, "").args(topology.pki.flags()));
        hawser.wait_until_ready(&servers);

        gateway.kill();
        topology.assert_blames_the_proxy(&hawser, "is unreachable: connection refused");
        assert!(servers.iter().all(|server| hawser.state(server.address) != "down"));

        let _gateway = topology.start_proxy();
        Session::open(hawser.address()).assert_works();
        hawser.wait_until_ready(&servers);
        assert!(!topology.has_tried_direct_egress());
        assert_no_login_in_the_log(&hawser);
    });
}

#[test]
#[ignore = "needs root, ip, nft, tinyproxy and microsocks"]
fn a_proxy_that_goes_silent_or_hangs_for_a_while_evicts_nothing() {
    with_each_proxy(|topology| {
        let gateway = topology.start_proxy();
        let servers = topology.apiservers();
        let hawser = topology.start_proxied(proxy(Uring, &servers, "").args(topology.pki.flags()));
        hawser.wait_until_ready(&servers);
        let session = Session::open(hawser.address()).request_in_background();

        topology.gateway.power_off();
        assert!(wait_for_named(&hawser, "proxy_silent").text("reason").contains("10.77.0.2:3128"));
        topology.gateway.heal();
        hawser.wait_until_ready(&servers);

        gateway.freeze();
        thread::sleep(Duration::from_secs(8));
        gateway.thaw();

        // The first backend to recover can act as a witness after 10 s, so the wait is longer than
        // that.
        hawser.assert_no_resets_for(Duration::from_secs(15));
        session.stop().expect("the connection is kept");
    });
}

#[test]
#[ignore = "needs root, ip, nft, tinyproxy and microsocks"]
fn a_server_that_the_proxy_cannot_reach_is_passed_over() {
    with_each_proxy(|topology| {
        let _proxy = topology.start_proxy();
        let [mut dead, live] = topology.apiservers();
        dead.kill();

        let hawser = topology.start_proxied(proxy(Uring, [&dead, &live], "--probe tcp"));

        hawser.wait_for_state(dead.address, "down", WAIT_TIMEOUT);
        assert_eq!(Session::open(hawser.address()).backend, live.address);
        assert_eq!(warnings(&hawser).len(), 0);
    });
}

#[test]
#[ignore = "needs root, ip, nft, tinyproxy and microsocks"]
fn a_backends_name_is_left_to_the_proxy_and_only_the_proxys_is_resolved() {
    with_each_proxy(|topology| {
        let _proxy = topology.start_proxy();
        let dns = NameServer::start();
        let [a, b] = topology.apiservers();
        dns.set("proxy.corp.test", &[topology.gateway.ip().into()], 300);
        topology.pki.certify(&a, INNER_NAME, Validity::current());
        publish([&a, &b], 1, &[b.address]);
        let url = format!("{}://{LOGIN}@proxy.corp.test:{PROXY_PORT}", topology.scheme);
        let flags = format!("--egress-proxy --discover --backend {INNER_NAME}:6443");

        let builder = proxy(Uring, [], &flags).args(topology.pki.flags());
        let hawser = topology.start(builder, &[("https_proxy", &url)]);

        Session::open(hawser.address()).assert_works();
        hawser.wait_until_ready([&b]);
        assert_eq!(warnings(&hawser).len(), 0);
        assert!(!topology.has_tried_direct_egress());
    });
}

#[test]
#[ignore = "needs root, ip, nft, tinyproxy and microsocks"]
fn no_proxy_exempts_the_backends_in_its_cidrs() {
    with_proxy("http", |topology| {
        let _proxy = topology.start_proxy();
        let [proxied, exempt] = topology.apiservers();
        topology.nft(&format!("insert rule ip wall out ip daddr {} accept", exempt.address.ip()));
        let no_proxy = format!(".svc, 192.168.0.0/16,{}/30", exempt.address.ip());
        let variables = [("HTTPS_PROXY", &*topology.url(LOGIN)), ("NO_PROXY", &no_proxy)];
        let hawser =
            topology.start(proxy(Uring, [&proxied, &exempt], "--egress-proxy"), &variables);
        hawser.wait_until_ready([&proxied, &exempt]);

        let links: [_; 6] = array::from_fn(|_| Link::open(hawser.address()));

        for (server, comes_from) in [(&proxied, &topology.gateway), (&exempt, &topology.node)] {
            let link = links.iter().find(|link| link.backend == server.address).unwrap();
            assert_eq!(link.server.stream.peer_addr().unwrap().ip(), comes_from.ip());
        }
        assert!(!topology.has_tried_direct_egress());
    });
}

#[test]
#[ignore = "needs root, ip, nft, tinyproxy and microsocks"]
fn https_proxy_counts_only_when_switched_on() {
    with_proxy("http", |topology| {
        let _proxy = topology.start_proxy();
        let [server, _] = topology.apiservers();
        topology.nft("flush chain ip wall out");
        for (switch, value, comes_from) in [
            ("UNRELATED", "true", &topology.node),
            ("RKE2_AGENT_HTTP_PROXY_ALLOWED", "false", &topology.node),
            ("RKE2_AGENT_HTTP_PROXY_ALLOWED", "true", &topology.gateway),
            ("K3S_AGENT_HTTP_PROXY_ALLOWED", "1", &topology.gateway),
        ] {
            let variables = [("HTTPS_PROXY", &*topology.url(LOGIN)), (switch, value)];
            let hawser = topology.start(proxy(Uring, [&server], ""), &variables);

            let peer = Link::open(hawser.address()).server.stream.peer_addr().unwrap();
            assert_eq!(peer.ip(), comes_from.ip(), "{switch}={value}");
        }
    });
}

#[test]
#[ignore = "needs root, ip, nft, vde2, tinyproxy and microsocks"]
fn nearest_measures_the_way_beyond_the_proxy() {
    with_each_proxy(|topology| {
        topology.hosts[0].delay(std::time::Duration::from_millis(100));
        let _proxy = topology.start_proxy();
        let [far, near] = topology.apiservers();
        let flags = format!("--balance nearest --weight {}=1000", far.address);
        let builder =
            proxy(hawser_rig::Driver::Uring, [&far, &near], &flags).args(topology.pki.flags());
        let hawser = topology.start_proxied(builder);
        hawser.wait_until_ready([&far, &near]);

        crate::wait_for_traffic_to_reach(&hawser, near.address);
    });
}
