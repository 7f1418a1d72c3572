//! The node's files change while hawser runs.

use std::fs;
use std::net::TcpListener;

use hawser_e2e::{BuiltinBalancer, Session};
use hawser_rig::{Hawser, WAIT_TIMEOUT, wait_until};

use crate::common::node::{ETCD, K3S_AGENT, Node, RKE2_AGENT, Route, wait_for_note};

fn serving(program: &'static str, role: &str, config: &str, routes: &[Route]) -> (Node, Hawser) {
    let node = Node::new(program);
    node.configure(config);
    node.enable(role);
    let kubelet_server =
        if program == "k3s" && routes == K3S_AGENT { routes[0].0 } else { "127.0.0.1:6443" };
    node.write_files_of_earlier_run(kubelet_server);
    let hawser = node.start("");
    node.wait_for_routes(routes);
    (node, hawser)
}

#[track_caller]
fn wait_for_release(hawser: &Hawser, routes: &[Route]) {
    for (address, _) in routes {
        hawser.wait_for_event(&format!("{address} to be released"), WAIT_TIMEOUT, |event| {
            event.is("released") && event.text("address") == *address
        });
    }
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_server_that_gains_an_apiserver_or_etcd_gets_the_port_back() {
    for (program, key, routes, real_server) in [
        ("rke2", "disable-apiserver", &RKE2_AGENT[..1], "0.0.0.0:6443"),
        ("rke2", "disable-etcd", ETCD, "127.0.0.1:2379"),
    ] {
        let (node, hawser) = serving(program, "server", &format!("JOIN\n{key}: true"), routes);
        let bind = || node.host.enter(|| TcpListener::bind(real_server));
        // An open connection must not keep the real server from binding the port either.
        let _session = node.session(routes[0].0);
        assert!(bind().is_err());

        let drop_in = format!("/etc/rancher/{program}/config.yaml.d/50-role.yaml");
        node.write(&drop_in, &format!("{key}: false"));
        wait_for_release(&hawser, routes);
        wait_for_note(&hawser, "nothing to do");
        node.wait_for_routes(&[]);
        bind().expect("the real server can listen");
    }
}

#[test]
#[ignore = "needs root, ip and nft"]
fn an_etcd_only_server_that_becomes_control_plane_only_swaps_its_ports() {
    let (node, hawser) =
        serving("rke2", "server", "JOIN\ndisable-apiserver: true", &RKE2_AGENT[..1]);
    node.write_data("agent/pod-manifests/etcd.yaml", "");
    node.configure("JOIN\ndisable-etcd: true");
    wait_for_note(&hawser, "etcd may still run");
    node.wait_for_routes(&[]);

    fs::remove_file(node.path("/var/lib/rancher/rke2/agent/pod-manifests/etcd.yaml")).unwrap();
    node.wait_for_routes(ETCD);
}

#[test]
#[ignore = "needs root, ip and nft"]
fn ports_are_held_only_while_the_role_is_clear() {
    let node = Node::new("rke2");
    let hawser = node.start("");
    wait_for_note(&hawser, "role is unknown");
    node.configure("JOIN");
    node.assert_only_ever(&hawser, &[]);

    node.enable("agent");
    node.wait_for_routes(RKE2_AGENT);

    node.enable("server");
    wait_for_release(&hawser, RKE2_AGENT);
    node.wait_for_routes(&[]);
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_running_server_outranks_a_stale_role_flag() {
    let node = Node::new("rke2");
    node.configure("JOIN");
    let hawser = node.start("--role agent");
    node.wait_for_routes(RKE2_AGENT);

    node.mark_running("server");
    wait_for_note(&hawser, "rke2-server is running");
    node.wait_for_routes(&[]);
}

#[test]
#[ignore = "needs root, ip and nft"]
fn torn_files_cost_neither_a_port_nor_a_connection() {
    let (node, hawser) = serving("rke2", "agent", "JOIN", RKE2_AGENT);
    let mut sessions = [0, 1].map(|route| node.session(RKE2_AGENT[route].0));

    node.configure("lb-server-port: 7000\nserver: \"https://10.");
    wait_for_note(&hawser, "/etc/rancher/rke2/config.yaml:3: ");
    node.assert_only_ever(&hawser, RKE2_AGENT);

    node.configure("JOIN");
    node.write_data(
        "agent/kubelet.kubeconfig",
        "clusters:\n- cluster:\n    server: https://127.0.0.1:64",
    );
    node.write_data("agent/etc/rke2-agent-load-balancer.json", "");
    node.write_data(
        "agent/etc/rke2-api-server-agent-load-balancer.json",
        "{\n  \"ServerURL\": \"ht",
    );
    wait_for_note(&hawser, "kubelet.kubeconfig: it is incomplete");
    node.assert_only_ever(&hawser, RKE2_AGENT);

    node.write_files_of_earlier_run("127.0.0.1:6443");
    node.assert_only_ever(&hawser, RKE2_AGENT);
    for session in &mut sessions {
        session.assert_works();
    }
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_random_port_is_followed_from_one_start_to_the_next() {
    let node = Node::new("k3s");
    node.configure("JOIN\nlb-server-port: 0");
    node.enable("agent");
    let _hawser = node.start("");
    for listener in ["127.0.0.1:20001", "127.0.0.1:20002"] {
        node.write_kubeconfig(listener);
        // The built-in balancer has another random port on `[::1]`, so hawser shares one address.
        wait_until("that port alone", WAIT_TIMEOUT, || {
            node.listening_sockets() == [listener.parse().unwrap(); 2]
        });
        assert_eq!(node.session(listener).backend.port(), 6443);
    }
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_new_server_setting_is_used_and_cuts_no_connection() {
    let node = Node::new("k3s");
    node.configure("JOIN");
    node.enable("agent");
    let hawser = node.start("");
    node.wait_for_routes(K3S_AGENT);
    let mut session = node.session("127.0.0.1:6444");

    let other = node.servers[1].address(6443);
    node.configure(&format!("server: https://{other}"));
    wait_until("the new server to be used", WAIT_TIMEOUT, || {
        node.session("127.0.0.1:6444").backend == other
    });
    session.assert_works();
    assert_eq!(hawser.events_named("released").len(), 0);
}

#[test]
#[ignore = "needs root, ip and nft"]
fn the_built_in_balancer_starts_beside_hawser_and_serves_once_the_port_is_released() {
    let node = Node::new("k3s");
    node.configure("JOIN");
    node.enable("agent");
    node.write_certificates();
    let hawser = node.start("");
    node.wait_for_routes(K3S_AGENT);

    // hawser and the built-in balancer each know a different server, so the server that answers
    // shows which of them relayed.
    let [ours, theirs] = node.servers.each_ref().map(|server| server.address(6443));
    let listener = "127.0.0.1:6444".parse().unwrap();
    let program = env!("CARGO_BIN_EXE_builtin_balancer");
    let _built_in = BuiltinBalancer::start(program, &node.host, listener, &[theirs]);
    let backend = || node.host.enter(|| Session::try_open(listener)).ok().map(|s| s.backend);
    wait_until("hawser to take the port", WAIT_TIMEOUT, || backend() == Some(ours));
    for _ in 0..20 {
        assert_eq!(backend(), Some(ours));
    }

    node.enable("server");
    wait_for_release(&hawser, K3S_AGENT);
    wait_until("hawser's listeners to close", WAIT_TIMEOUT, || node.listening_sockets().len() == 1);
    for _ in 0..20 {
        assert_eq!(backend(), Some(theirs));
    }
}
