//! `--discover` with each of the ways in which an identity may read the list.

use std::time::{Duration, Instant};

use hawser_rig::kube::{ControlPlane, Etcd, Kubelet, User};
use hawser_rig::{Network, PATIENCE, wait_until};
use serde_json::json;

use crate::server_lists::{self, DEFAULT};
use crate::{discovering, user_allowed, while_ready};

const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints";
const DRAIN: Duration = Duration::from_secs(30);

/// The ways that are open to `user`.
fn rights(plane: &ControlPlane, user: &User) -> Vec<String> {
    let ways = [SLICES, ENDPOINTS].map(|collection| {
        [
            (
                "watch",
                collection,
                "?watch=true&resourceVersion=0&fieldSelector=metadata.name%3Dkubernetes",
            ),
            ("get", collection, "/kubernetes"),
        ]
    });
    let is_open = |&(_, collection, rest): &(&str, &str, &str)| {
        let connection = plane.connect(user, plane.servers[0].address());
        connection.begin(&format!("{collection}{rest}")).is_ok()
    };
    let name = |(verb, collection, _)| format!("{verb} {collection}");
    ways.into_iter().flatten().filter(is_open).map(name).collect()
}

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn every_identity_finds_a_new_server_and_drains_a_removed_one() {
    let network = Network::new();
    let etcd = Etcd::start(&[network.host()], Etcd::DEFAULT_ELECTION_TIMEOUT);
    let datastore = etcd.members[0].address();
    let mut plane = ControlPlane::without_servers(network, etcd);
    let first = plane.add_server(plane.network.host(), datastore, &[]);
    // The test keeps this one's lease, so it can leave Endpoints with nothing else to show for it.
    let guest =
        plane.add_server(plane.network.host(), datastore, &["--endpoint-reconciler-type=none"]);
    plane.wait_for_server(first);
    plane.wait_for_server(guest);
    let (guest_ip, guest_address) =
        (plane.servers[guest].host.ip(), plane.servers[guest].address());
    let lease = format!("/registry/masterleases/{guest_ip}");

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
        wait_until(&format!("{verb} {collection} to be the only way"), PATIENCE, || {
            rights(&plane, user) == [format!("{verb} {collection}")]
        });
        let hawser =
            discovering(&plane.node, "node", &user.kubeconfig, plane.servers[first].address());
        hawser.args(["--balance", "least-connections"]).start()
    });
    for hawser in &nodes {
        server_lists::wait_until_in_use(hawser, DEFAULT, &server_lists::of(&plane, [first]));
    }

    let subsets = json!([{"addresses": [{"ip": guest_ip}]}]);
    let endpoints = json!({"apiVersion": "v1", "kind": "Endpoints", "subsets": subsets});
    plane.etcd.put(&lease, &endpoints.to_string());
    let clients = [0, 1, 2].map(|node| {
        server_lists::wait_until_in_use(
            &nodes[node],
            DEFAULT,
            &server_lists::of(&plane, [first, guest]),
        );
        Kubelet::on_each_server(&plane, &format!("node-{node}"), nodes[node].address())
    });

    let removed = Instant::now();
    plane.etcd.delete(&lease);
    for (hawser, kubelets) in nodes.iter().zip(&clients) {
        hawser.wait_for_state(guest_address, "leaving", server_lists::LISTED_WITHIN);
        // Held open, or least-connections might never think of the other server.
        let connections = while_ready(hawser, &server_lists::of(&plane, [first]), || {
            [(); 4].map(|()| plane.connect(&plane.admin, hawser.address()))
        });
        for connection in &connections {
            assert_eq!(plane.server_with(connection.server_certificate()), first);
        }
        kubelets[guest].assert_undisturbed();
    }
    for (hawser, kubelets) in nodes.iter().zip(&clients) {
        let eviction = hawser.wait_for_event("the drain to end", DRAIN + PATIENCE, |event| {
            event.is_about("evicted", guest_address)
        });
        assert!(eviction.at > removed + DRAIN, "cut short: {eviction:?}");
        assert_eq!(kubelets[guest].wait_until_served_by_other_than(guest), first);
        kubelets[first].assert_undisturbed();
        for warning in ["discovery_failed", "credentials"] {
            assert!(hawser.events_named(warning).is_empty(), "lacking a right is no failure");
        }
    }
}
