//! Which discovered lists hawser accepts, and what it does when it cannot get one.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::{Ending, HawserExt, Role, Server, Session, assert_new_client_is_reset};
use hawser_rig::{Hawser, WAIT_TIMEOUT, wait_until};
use serde_json::json;

use crate::{
    LONG_TIMEOUT, SLICES, address, on_a_node, publish, slice, wait_for_list, wait_for_named,
    wait_for_traffic_to_reach,
};

const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints";

fn times_asked(server: &Server) -> usize {
    server.recorded().requests_for(SLICES).len()
}

#[track_caller]
fn assert_took_lists(hawser: &Hawser, count: usize) {
    assert_eq!(hawser.events_named("discovered").len(), count);
}

#[test]
#[ignore = "needs root, ip and nft"]
fn when_the_last_listed_server_dies_the_configured_address_leads_back() {
    on_a_node(|node| {
        let [mut a, mut b, c] = node.apiservers();
        publish([&a, &b], 1, &[a.address, b.address]);
        let hawser = node.hawser([&b], "--discover").start();
        hawser.wait_until_ready([&a, &b]);

        b.kill();
        publish([&a], 2, &[a.address]);
        wait_for_list(&hawser, &[a.address]);
        a.kill();
        assert_new_client_is_reset(hawser.address());

        publish([&b, &c], 3, &[b.address, c.address]);
        b.listen();
        wait_for_list(&hawser, &[b.address, c.address]);
        assert!([b.address, c.address].contains(&Session::open(hawser.address()).backend));
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn after_a_restore_of_etcd_an_older_list_is_taken_once_the_listed_servers_are_gone() {
    on_a_node(|node| {
        let [mut a, b, c] = node.apiservers();
        publish([&a, &b], 100, &[a.address]);
        let hawser = node.hawser([&b], "--discover").start();
        hawser.wait_until_ready([&a, &b]);
        wait_until("a to be watched", WAIT_TIMEOUT, || times_asked(&a) > 0);

        publish([&b, &c], 5, &[c.address]);
        a.freeze();

        wait_for_list(&hawser, &[c.address]);
        wait_for_traffic_to_reach(&hawser, c.address);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn an_empty_list_and_lists_that_time_out_leave_the_last_good_one_in_use() {
    on_a_node(|node| {
        let [mut configured, a, b] = node.apiservers();
        publish([&configured, &a, &b], 1, &[a.address, b.address]);
        let hawser = node.hawser([&configured], "--discover").start();
        hawser.wait_until_ready([&a, &b]);
        configured.kill();
        let mut session = Session::open(hawser.address());
        wait_until("a watch", WAIT_TIMEOUT, || times_asked(&a) + times_asked(&b) > 0);

        publish([&a, &b], 2, &[]);
        thread::sleep(Duration::from_secs(2));
        // This also ends the open watch.
        for server in [&a, &b] {
            server.hang_path(SLICES);
        }

        // Three attempts time out before the warning, which takes longer than a drain would.
        assert!(wait_for_named(&hawser, "discovery_failed").text("reason").contains("in time"));
        hawser.assert_no_resets_for(Duration::from_secs(3));
        session.assert_works();
        hawser.wait_until_ready([&a, &b]);
        assert_took_lists(&hawser, 1);

        publish([&a, &b], 3, &[session.backend]);
        wait_for_list(&hawser, &[session.backend]);
        assert_eq!(hawser.events_named("discovery_failed").len(), 1);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn an_unreachable_advertised_address_takes_nothing_from_a_working_configured_one() {
    on_a_node(|node| {
        let [mut configured, mut advertised] = node.apiservers();
        advertised.kill();
        let hawser = node.hawser([&configured], "--discover").start();
        let session = Session::open(hawser.address()).request_in_background();
        let unroutable: SocketAddr = "10.99.0.1:6443".parse().unwrap();

        publish([&configured], 1, &[unroutable, advertised.address]);
        wait_for_list(&hawser, &[unroutable, advertised.address]);

        // A configured address is drained 30 to 55 s after a listed one is ready.
        let began = Instant::now();
        while began.elapsed() < Duration::from_secs(60) {
            assert_eq!(Session::open(hawser.address()).backend, configured.address);
            thread::sleep(Duration::from_millis(250));
        }
        session.stop().expect("the connection is kept");

        configured.kill();
        assert_new_client_is_reset(hawser.address());
        let failure = wait_for_named(&hawser, "dial_failed");
        for (backend, error) in [
            (configured.address, "connection refused"),
            (advertised.address, "connection refused"),
            (unroutable, "network is unreachable"),
        ] {
            assert!(failure.text("reason").contains(&format!("{backend}: {error}")));
        }

        advertised.listen();
        wait_for_traffic_to_reach(&hawser, advertised.address);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_ready_server_that_is_no_longer_listed_is_left_and_its_stale_list_is_not_believed() {
    on_a_node(|node| {
        let [deleted, b] = node.apiservers();
        publish([&deleted], 1, &[deleted.address]);
        let hawser = node.hawser([&deleted], "--discover").start();
        let mut session = Session::open(hawser.address());

        publish([&b], 3, &[b.address]);
        publish([&deleted], 2, &[deleted.address, b.address]);
        wait_for_list(&hawser, &[b.address]);
        let asked = times_asked(&deleted);
        let lists = hawser.events_named("discovered").len();

        assert_eq!(session.ending_within(LONG_TIMEOUT), Some(Ending::Reset));
        // After a change, hawser cross-checks its list with each of the two servers within 2 min.
        wait_until("it to be asked again", 2 * LONG_TIMEOUT, || times_asked(&deleted) > asked);
        thread::sleep(Duration::from_secs(2));
        hawser.wait_until_ready([&deleted]);
        assert_took_lists(&hawser, lists);
        assert_eq!(Session::open(hawser.address()).backend, b.address);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_server_that_is_not_ready_is_not_asked() {
    on_a_node(|node| {
        let [starting] = node.apiservers();
        starting.set_path("/readyz", 500, "[-]etcd failed");
        publish([&starting], 1, &[address(9)]);
        let hawser = node.hawser([&starting], "--discover").start();
        hawser.wait_for_state(starting.address, "not-ready", WAIT_TIMEOUT);

        thread::sleep(Duration::from_secs(3));
        assert_took_lists(&hawser, 0);

        starting.restore_path("/readyz");
        wait_for_list(&hawser, &[address(9)]);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_watch_that_expires_is_opened_again() {
    on_a_node(|node| {
        let [a] = node.apiservers();
        publish([&a], 1, &[a.address]);
        // A poll returns only the first list, so the second list can arrive only through a new
        // watch.
        let first = slice(1, &[a.address]);
        a.set_path(&format!("{SLICES}/kubernetes"), 200, &first.to_string());
        let hawser = node.hawser([&a], "--discover").start();
        wait_for_list(&hawser, &[a.address]);
        let requests =
            || a.recorded().requests.iter().filter(|r| r.path.contains("endpoint")).count();
        let before = requests();

        let added = json!({"type": "ADDED", "object": first});
        let expired = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410}});
        a.stream_path(SLICES, &format!("{added}\n{expired}"));
        wait_until("the next request", WAIT_TIMEOUT, || requests() > before);
        publish([&a], 2, &[a.address, address(2)]);

        wait_for_list(&hawser, &[a.address, address(2)]);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn an_identity_that_may_only_get_endpoints_polls_them() {
    on_a_node(|node| {
        let [a] = node.apiservers();
        let list = |ip: &str| {
            let subset = json!({"addresses": [{"ip": ip}], "ports": [{"port": 6443}]});
            let endpoints = json!({"subsets": [subset]}).to_string();
            a.set_path(&format!("{ENDPOINTS}/kubernetes"), 200, &endpoints);
        };
        list("127.0.1.1");
        let hawser = node.hawser([&a], "--discover").start();
        wait_for_list(&hawser, &[a.address]);

        list("127.0.1.2");
        wait_for_list(&hawser, &[address(2)]);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn supervisors_are_found_on_the_hosts_that_apiservers_names() {
    for program in ["rke2", "k3s"] {
        on_a_node(|node| {
            let [mut a, b] = [1, 2].map(|number| {
                let ca_bundle = node.pki.ca.pem();
                let authorization = String::new();
                let server = Server::start_at((address(number).ip(), 9345).into());
                let list = json!([address(2), address(1)]).to_string();
                server.set_path(&format!("/v1-{program}/apiservers"), 200, &list);
                node.pki.secure(server).with_role(Role::Supervisor {
                    program,
                    ca_bundle,
                    authorization,
                })
            });
            let hawser = node.hawser([&a], "--probe supervisor --discover").start();

            wait_for_list(&hawser, &[a.address, b.address]);
            a.kill();
            wait_for_traffic_to_reach(&hawser, b.address);
        });
    }
}

#[test]
#[ignore = "needs root, ip and nft"]
fn on_k3s_an_identity_with_no_rights_to_endpoints_asks_the_supervisor() {
    on_a_node(|node| {
        let [a, b] = node.apiservers();
        a.set_path("/v1-k3s/apiservers", 200, &json!([a.address, b.address]).to_string());

        let hawser = node.hawser([&a], "--discover").start();

        wait_for_list(&hawser, &[a.address, b.address]);
        hawser.wait_until_ready([&b]);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_listed_address_that_is_our_own_listener_is_never_dialled() {
    on_a_node(|node| {
        for (listen, own) in [("127.0.0.1", "127.0.0.1"), ("0.0.0.0", "10.77.0.1")] {
            // The wildcard takes the whole port, so the real server has another.
            let mut server = crate::apiserver(&node.pki, (address(1).ip(), 0).into());
            let own: SocketAddr = format!("{own}:6443").parse().unwrap();
            publish([&server], 1, &[own]);
            let hawser =
                node.hawser([&server], &format!("--discover --listen {listen}:6443")).start();
            wait_for_list(&hawser, &[own]);

            assert_eq!(Session::open(own).backend, server.address);
            server.kill();
            assert_new_client_is_reset(own);

            assert_eq!(hawser.stop_cleanly().connections_by_worker.iter().sum::<u64>(), 2);
        }
    });
}
