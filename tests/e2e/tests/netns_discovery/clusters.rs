//! A node that moves to another cluster or joins its first, and the members of an etcd cluster.

use std::fs;

use hawser_e2e::{EtcdCluster, HawserExt, Pki, Server, Session, assert_new_client_is_reset, proxy};
use hawser_rig::{Driver, WAIT_TIMEOUT, wait_until};
use tempfile::TempDir;

use crate::common::node::Node;
use crate::{address, apiserver, on_a_node, publish, wait_for_named};

#[test]
#[ignore = "needs root, ip and nft"]
fn after_a_reinstall_no_client_reaches_the_old_cluster_even_as_a_last_resort() {
    on_a_node(|node| {
        let state = TempDir::new().unwrap();
        let start = |configured: &Server| {
            let builder = node.hawser([configured], "--listen 127.0.0.1:6443 --discover");
            builder.arg("--state-dir").arg(state.path()).start()
        };
        let [mut vip, old] = node.apiservers();
        publish([&vip, &old], 1, &[old.address]);
        let hawser = start(&vip);
        hawser.wait_until_ready([&old]);
        wait_until("the list to be saved", WAIT_TIMEOUT, || {
            state.path().join("default-6443.json").exists()
        });
        let mut established = Session::open(hawser.address());
        assert_eq!(established.backend, old.address);

        vip.kill();
        let new = Pki::default();
        fs::write(&node.pki.client.cert_path, &new.client.cert_pem).unwrap();
        fs::write(&node.pki.client.key_path, &new.client.key_pem).unwrap();
        fs::write(node.pki.ca.path(), new.ca.pem()).unwrap();
        wait_for_named(&hawser, "cluster_changed");
        hawser.wait_for_state(old.address, "leaving", WAIT_TIMEOUT);
        assert_new_client_is_reset(hawser.address());
        established.assert_works();
        hawser.kill();

        let hawser = start(&vip);
        assert!(wait_for_named(&hawser, "state_file").text("reason").contains("another CA"));
        assert_new_client_is_reset(hawser.address());
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn rejections_from_before_the_first_join_make_no_server_not_ready() {
    on_a_node(|node| {
        let directory = TempDir::new().unwrap();
        let servers = [1, 2, 3].map(|number| apiserver(&node.pki, address(number)));
        let kubeconfig = directory.path().join("kubeconfig");
        fs::write(&kubeconfig, Pki::kubeconfig_with_files(servers[0].address, "")).unwrap();
        let builder = proxy(Driver::Uring, &servers, "--kubeconfig").arg(kubeconfig);
        let hawser = builder.in_host(&node.host).start();
        // The first client waits for the first results, which are rejections.
        Session::open(hawser.address());

        node.pki.write_files(directory.path());

        hawser.wait_until_ready(&servers);
        let mut states = hawser.events_named("state");
        states.retain(|event| event.text("state") == "not-ready");
        assert!(states.is_empty(), "{states:?}");
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn an_etcd_member_whose_supervisor_is_down_ranks_lower_and_keeps_its_connections() {
    const ETCD: &str = "127.0.0.1:2379";
    let mut node = Node::new("rke2");
    let members: Vec<_> = node.servers.iter().map(|server| server.etcd.address).collect();
    for server in &node.servers {
        server.etcd.set_etcd(EtcdCluster { id: 0xa, members: members.clone(), has_quorum: true });
    }
    node.enable("server");
    node.configure("JOIN\ndisable-etcd: true");
    node.write_files_of_earlier_run("127.0.0.1:6443");
    let hawser = node.start("--failover-after 10s");
    hawser.wait_until_ready(node.servers.iter().map(|server| &server.etcd));
    let mut established = node.session(ETCD);
    let used = members.iter().position(|&member| member == established.backend).unwrap();

    node.servers[used].supervisor.kill();
    wait_until("new connections to avoid that member", WAIT_TIMEOUT, || {
        node.session(ETCD).backend == members[1 - used]
    });
    established.assert_works();

    node.servers[1 - used].supervisor.kill();
    let server = &mut node.servers[used];
    server.host.enter(|| server.supervisor.listen());
    wait_until("new connections to return to it", WAIT_TIMEOUT, || {
        node.session(ETCD).backend == members[used]
    });
}
