//! `--discover` with each of the ways in which an identity may read the list.

use std::array;
use std::time::{Duration, Instant};

use hawser_rig::kube::{ControlPlane, Etcd, Kubelet, User};
use hawser_rig::{Network, WAIT_TIMEOUT, wait_until};
use serde_json::json;

use crate::helpers::{hawser_with_discovery, user_allowed, while_ready};
use crate::server_lists::{self, DEFAULT};

const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints";
const DRAIN: Duration = Duration::from_secs(30);

/// Returns the ways of reading the list that `user` is allowed, each as a verb and a collection.
fn rights(plane: &ControlPlane, user: &User) -> Vec<String> {
    let watch = "?watch=true&resourceVersion=0&fieldSelector=metadata.name%3Dkubernetes";
    let mut allowed = Vec::new();
    for collection in [SLICES, ENDPOINTS] {
        for (verb, suffix) in [("watch", watch), ("get", "/kubernetes")] {
            let connection = plane.connect(user, plane.servers[0].address());
            if connection.begin(&format!("{collection}{suffix}")).is_ok() {
                allowed.push(format!("{verb} {collection}"));
            }
        }
    }
    allowed
}

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn every_identity_finds_a_new_server_and_drains_a_removed_one() {
    let network = Network::new();
    let etcd = Etcd::start(&[network.host()], Etcd::DEFAULT_ELECTION_TIMEOUT);
    let datastore = etcd.members[0].address();
    let mut plane = ControlPlane::without_servers(network, etcd);
    let first = plane.add_server(plane.network.host(), datastore, &[]);
    // The test manages this server's lease itself, so it can remove the server from Endpoints while
    // the server stays healthy.
    let removable =
        plane.add_server(plane.network.host(), datastore, &["--endpoint-reconciler-type=none"]);
    plane.wait_for_server(first);
    plane.wait_for_server(removable);
    let removable_ip = plane.servers[removable].host.ip();
    let removable_address = plane.servers[removable].address();
    let lease = format!("/registry/masterleases/{removable_ip}");

    let users = [
        (
            user_allowed(&plane, "slices", "watch", "endpointslices.discovery.k8s.io"),
            "watch",
            SLICES,
        ),
        (user_allowed(&plane, "endpoints", "watch", "endpoints"), "watch", ENDPOINTS),
        (plane.node_user("node"), "get", ENDPOINTS),
    ];
    let nodes = users.each_ref().map(|(user, verb, collection)| {
        wait_until(&format!("{verb} {collection} to be the only way"), WAIT_TIMEOUT, || {
            rights(&plane, user) == [format!("{verb} {collection}")]
        });
        let hawser = hawser_with_discovery(
            &plane.node,
            "node",
            &user.kubeconfig,
            plane.servers[first].address(),
        );
        hawser.args(["--balance", "least-connections"]).start()
    });
    for hawser in &nodes {
        server_lists::wait_until_in_use(hawser, DEFAULT, &server_lists::of(&plane, [first]));
    }

    let subsets = json!([{"addresses": [{"ip": removable_ip}]}]);
    let endpoints = json!({"apiVersion": "v1", "kind": "Endpoints", "subsets": subsets});
    plane.etcd.put(&lease, &endpoints.to_string());
    let clients = [0, 1, 2].map(|node| {
        server_lists::wait_until_in_use(
            &nodes[node],
            DEFAULT,
            &server_lists::of(&plane, [first, removable]),
        );
        Kubelet::on_each_server(&plane, &format!("node-{node}"), nodes[node].address())
    });

    let removed = Instant::now();
    plane.etcd.delete(&lease);
    for (hawser, kubelets) in nodes.iter().zip(&clients) {
        hawser.wait_for_state(removable_address, "leaving", server_lists::DISCOVERY_TIMEOUT);
        // The connections stay open, because otherwise least-connections might never prefer the
        // other server anyway.
        let connections: [_; 4] = while_ready(hawser, &server_lists::of(&plane, [first]), || {
            array::from_fn(|_| plane.connect(&plane.admin, hawser.address()))
        });
        for connection in &connections {
            assert_eq!(plane.server_with(connection.server_certificate()), first);
        }
        kubelets[removable].assert_undisturbed();
    }
    for (hawser, kubelets) in nodes.iter().zip(&clients) {
        let eviction = hawser.wait_for_event("the drain to end", DRAIN + WAIT_TIMEOUT, |event| {
            event.is_about("evicted", removable_address)
        });
        assert!(eviction.at > removed + DRAIN, "cut short: {eviction:?}");
        assert_eq!(kubelets[removable].wait_until_served_by_other_than(removable), first);
        kubelets[first].assert_undisturbed();
        for warning in ["discovery_failed", "credentials"] {
            assert!(hawser.events_named(warning).is_empty(), "lacking a right is no failure");
        }
    }
}
