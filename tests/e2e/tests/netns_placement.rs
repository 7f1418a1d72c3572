//! The choice of a backend where it depends on the network: distance, names, and a thousand servers.

#[path = "common/mod.rs"]
mod common;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use hawser_e2e::{Ending, HawserExt, NameServer, Pki, Probes, Role, Server, Session, proxy};
use hawser_rig::Driver::{Epoll, Uring};
use hawser_rig::{Hawser, Host, Network, Upgradable, WAIT_TIMEOUT, hawser_binary, run, wait_until};
use serde_json::{Value, json};

use crate::common::metrics::http_get;
use crate::common::node::Node;
use crate::common::work_dir::WorkDir;

const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

#[track_caller]
fn wait_for_traffic_to_reach(hawser: &Hawser, backends: &[SocketAddr]) {
    wait_until(&format!("traffic to reach {backends:?}"), 2 * WAIT_TIMEOUT, || {
        Session::try_open(hawser.address()).is_ok_and(|session| backends.contains(&session.backend))
    });
}

fn shares(hawser: &Hawser, clients: usize) -> Vec<(SocketAddr, usize)> {
    let mut counts = BTreeMap::new();
    for _ in 0..clients {
        *counts.entry(Session::open(hawser.address()).backend).or_default() += 1;
    }
    counts.into_iter().collect()
}

fn backends(hawser: &Upgradable) -> Vec<Value> {
    hawser.status()["services"][0]["backends"].as_array().unwrap().clone()
}

/// Starts a hawser whose host name, and so whose affinity, is its own.
fn start_node(host: &Host, number: usize, servers: [&Server; 3]) -> Upgradable {
    let mut launcher = host.command("unshare");
    let script = format!("hostname node-{number} && exec \"$0\" \"$@\"");
    launcher.args(["--uts", "sh", "-c", &script]).arg(hawser_binary());
    let driver = [Uring, Epoll][number % 2];
    let probe = if number < 6 { "http" } else { "tcp" };
    let builder =
        proxy(driver, servers, &format!("--probe {probe} --workers 1")).launcher(launcher);
    Upgradable::start(builder, "listen = '127.0.0.1:0'\nbalance = 'nearest'")
}

#[test]
#[ignore = "needs root, ip and vde2"]
fn every_node_picks_the_near_server_leaves_it_when_it_fails_and_returns() {
    let network = Network::new();
    let [nodes_host, near_host, far_host] = [(); 3].map(|()| network.host());
    near_host.delay(Duration::from_millis(3));
    far_host.delay(Duration::from_millis(63));
    let mut near = near_host.enter(|| Server::start_at(near_host.address(80)));
    let far = far_host.enter(|| [80, 81].map(|port| Server::start_at(far_host.address(port))));
    let far_addresses = far.each_ref().map(|server| server.address);
    // By the time that its probes take, the near server would be the furthest.
    near.set_probes(Probes::Delay(Duration::from_millis(200)));

    nodes_host.enter(|| {
        let nodes: Vec<_> = (0..8)
            .map(|number| start_node(&nodes_host, number, [&near, &far[0], &far[1]]))
            .collect();
        for node in &nodes {
            wait_until("only the near server to count as near", 2 * WAIT_TIMEOUT, || {
                let backends = backends(node);
                let near = backends.iter().map(|backend| backend["near"].as_bool());
                near.eq([true, false, false].map(Some))
                    && backends.iter().all(|backend| backend["state"] == "ready")
            });
            assert_eq!(backends(node)[0]["address"], near.address.to_string());
            wait_for_traffic_to_reach(node, &[near.address]);
        }
        let table = run(&mut nodes[0].control(["status"]));
        assert_eq!(
            (table.matches("near, round trip").count(), table.matches("far, round trip").count()),
            (1, 2),
            "{table}"
        );

        near_host.power_off();
        for node in &nodes {
            node.wait_for_state(near.address, "down", 2 * WAIT_TIMEOUT);
            wait_for_traffic_to_reach(node, &far_addresses);
        }

        // The new process cannot measure the server now, and must know its distance nonetheless.
        nodes[0].upgrade();
        assert_eq!(backends(&nodes[0])[2]["near"], true);

        near.kill();
        near_host.enter(|| near.listen());
        near_host.heal();
        for node in &nodes {
            node.wait_for_state(near.address, "ready", 2 * WAIT_TIMEOUT);
            wait_for_traffic_to_reach(node, &[near.address]);
        }
    });
}

#[test]
#[ignore = "needs root, ip and vde2"]
fn a_reload_to_nearest_measures_backends_whose_probes_keep_their_connections() {
    let network = Network::new();
    let [node, far_host] = [(); 2].map(|()| network.host());
    far_host.delay(Duration::from_millis(40));
    let far = far_host.enter(|| Server::start_at(far_host.address(80)));
    node.enter(|| {
        let near = Server::start();
        let config = |mode| {
            let weight = format!("weight = '{}=1000'", far.address);
            format!("listen = '127.0.0.1:0'\nbalance = '{mode}'\n{weight}\nrebalance-over = '1s'")
        };
        let builder = proxy(Uring, [&near, &far], "--probe http").in_host(&node);
        let hawser = Upgradable::start(builder, &config("affinity"));
        hawser.wait_until_ready([&near, &far]);
        assert!(backends(&hawser).iter().all(|backend| backend["near"].is_null()));
        // With that weight, affinity chooses the near server for one host name in a thousand.
        run(&mut hawser.control(["drain", &near.address.to_string()]));
        let mut session = Session::open(hawser.address());
        assert_eq!(session.backend, far.address);
        run(&mut hawser.control(["enable", &near.address.to_string()]));

        hawser.configure(&config("nearest"));
        hawser.reload();

        wait_until("both to be measured", WAIT_TIMEOUT, || {
            backends(&hawser)
                .iter()
                .map(|backend| backend["near"].as_bool())
                .eq([Some(true), Some(false)])
        });
        wait_for_traffic_to_reach(&hawser, &[near.address]);
        assert_eq!(session.ending_within(3 * WAIT_TIMEOUT), Some(Ending::Reset));
    });
}

#[test]
#[ignore = "needs root"]
fn a_weight_or_a_backup_follows_the_addresses_of_its_name() {
    let host = Network::new().host();
    host.enter(|| {
        let dns = NameServer::start();
        let mut servers =
            [1, 2, 3, 4, 5].map(|last| Server::start_at(([127, 0, 1, last], 80).into()));
        let [a, b, c, d, e] = servers.each_ref().map(|server| server.address);
        dns.set("main.test", &[a.ip(), b.ip()], 1);
        dns.set("spare.test", &[d.ip(), e.ip()], 1);
        let mut launcher = NameServer::client(&host);
        launcher.env("HAWSER_BACKUP", "spare.test:80");
        launcher.env("HAWSER_WEIGHT", format!("main.test:80=3,{b}=1,{e}=2"));
        let flags = "--probe none --balance round-robin --backend main.test:80";
        let hawser = proxy(Epoll, [], flags).launcher(launcher).start();
        hawser.wait_until_ready(&servers[..2]);
        assert_eq!(shares(&hawser, 8), [(a, 6), (b, 2)]);

        dns.set("main.test", &[b.ip(), c.ip()], 1);
        hawser.wait_until_ready(&servers[1..]);
        assert_eq!(shares(&hawser, 8), [(b, 2), (c, 6)]);

        for server in &mut servers[1..3] {
            server.kill();
        }
        wait_for_traffic_to_reach(&hawser, &[d, e]);
        assert!(
            shares(&hawser, 9)
                .iter()
                .map(|(backend, _)| *backend)
                .all(|backend| [d, e].contains(&backend))
        );
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn on_a_node_a_backup_is_a_host_in_every_service() {
    let node = Node::new("rke2");
    node.enable("agent");
    node.configure("JOIN");
    node.write_files_of_earlier_run("127.0.0.1:6443");
    for (backup, primary) in [(0, 1), (1, 0)] {
        let hawser = node.start(&format!("--backup {}", node.servers[backup].address(6443)));
        hawser.wait_until_ready(node.servers.iter().flat_map(|s| [&s.apiserver, &s.supervisor]));

        assert_eq!(node.session("127.0.0.1:6443").backend, node.servers[primary].address(6443));
        assert_eq!(node.session("127.0.0.1:6444").backend, node.servers[primary].address(9345));
        hawser.stop();
    }
}

#[test]
#[ignore = "needs root"]
fn a_discovered_list_of_1024_servers_is_reported_handed_over_and_remembered() {
    let host = Network::new().host();
    host.enter(|| {
        let pki = Pki::default();
        let state = WorkDir::new();
        let ips: Vec<_> = (1..=1_024).map(|n| Ipv4Addr::from_bits(0x7F00_0100 + n)).collect();
        // Nothing listens at the other addresses.
        let [mut primary, backup] = [0, 1].map(|at| {
            pki.secure(Server::start_at((ips[at], 6443).into())).with_role(Role::Apiserver { watchable: Some("services") })
        });
        let slice = json!({
            "metadata": {"name": "kubernetes", "resourceVersion": "1"},
            "endpoints": Vec::from_iter(ips.iter().map(|ip| json!({"addresses": [ip]}))),
            "ports": [{"name": "https", "port": 6443}],
        });
        primary.stream_path(SLICES, &json!({"type": "MODIFIED", "object": slice}).to_string());
        let configured = primary.address;
        let start = || {
            let flags = "--discover --metrics 127.0.0.1:9464 --failover-after 30s";
            let builder = proxy(Uring, [], flags).args(pki.flags()).in_host(&host);
            let config = format!(
                "listen = '127.0.0.1:6443'\nbackend = '{configured}'\nbackup = '{0}'\nweight = '{0}=1000'\nstate-dir = {1:?}",
                backup.address,
                state.path("")
            );
            Upgradable::start(builder, &config)
        };

        let hawser = start();
        wait_until("the list", WAIT_TIMEOUT, || backends(&hawser).len() == 1_024);
        hawser.wait_until_ready([&primary, &backup]);
        let mut session = Session::open(hawser.address());
        assert_eq!(session.backend, primary.address);
        let metrics = http_get(&hawser, "/metrics").1;
        assert_eq!(metrics.matches("\nhawser_backend_state{").count(), 7 * 1_024);
        wait_until("the state file", WAIT_TIMEOUT, || state.path("default-6443.json").exists());

        primary.restore_path(SLICES);
        hawser.upgrade();
        assert_eq!(backends(&hawser).len(), 1_024);
        session.assert_works();

        let pid = hawser.pid();
        drop(hawser);
        Upgradable::wait_for_exit_of(pid);
        primary.kill();
        let hawser = start();
        wait_until("the remembered list", WAIT_TIMEOUT, || backends(&hawser).len() == 1_024);
        wait_for_traffic_to_reach(&hawser, &[backup.address]);
    });
}

#[test]
#[ignore = "needs root"]
fn each_of_1024_configured_backends_gets_its_turn() {
    let host = Network::new().host();
    host.enter(|| {
        // This host is a namespace of its own, and the server answers at all of its addresses.
        let server = Server::start_at((Ipv4Addr::UNSPECIFIED, 80).into());
        let addresses =
            (1..=1_024).map(|n| SocketAddr::from((Ipv4Addr::from_bits(0x7F00_0100 + n), 80)));
        let builder =
            proxy(Uring, [], "--probe none --workers 2").backends(addresses).in_host(&host);
        let hawser = Upgradable::start(builder, "listen = '127.0.0.1:0'");

        let mut sessions: Vec<_> = (0..1_024).map(|_| Session::open(hawser.address())).collect();
        hawser.upgrade();

        let backends = backends(&hawser);
        assert_eq!(backends.iter().filter(|backend| backend["connections"] == 1).count(), 1_024);
        sessions[1_023].assert_works();
        drop(server);
    });
}
