//! The shipped FlowSchema and audit policy, on real apiservers of which one has full queues.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::KUBERNETES_SERVICE;
use hawser_rig::kube::{ControlPlane, Etcd, Kubelet, User};
use hawser_rig::{Driver, Hawser, Https, Network, WAIT_TIMEOUT, run, wait_until};
use rustls::{ClientConnection, StreamOwned};
use serde_json::{Value, json};

/// This user has the rights of `hawser`, but is in neither the FlowSchema nor the audit policy.
const CONTROL: &str = "control";
/// A full level gets three seats or fewer, and each of these requests takes one.
const STALLED_REQUESTS: usize = 6;

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn full_queues_reset_nothing_while_leases_are_served_and_probes_are_not_audited() {
    let plane = start_control_plane();
    let users = [
        plane.node_user("node"),
        plane.user("system:kube-proxy", None),
        plane.user("hawser", None),
    ];
    let control = plane.user(CONTROL, None);
    wait_until("the role to be in force", WAIT_TIMEOUT, || {
        (0..plane.servers.len()).all(|server| is_served(&plane, &control, server))
    });
    let mut nodes = Vec::new();
    for (index, user) in users.iter().enumerate() {
        nodes.push(start_node(&plane, user, &format!("client-{index}")));
    }
    let (control_kubelet, _control_hawser) = start_node(&plane, &control, CONTROL);
    let busy = control_kubelet.connected_to().unwrap();
    for (kubelet, _) in &nodes {
        assert_eq!(kubelet.connected_to(), Some(busy), "one host name, so one server");
    }

    // These two are in the levels `system` and `global-default`.
    let others = [plane.node_user("other"), plane.user("other", None)];
    let _stalled = others.each_ref().map(|user| fill_queue(&plane, user, busy));
    let is_full = || !is_served(&plane, &users[0], busy) && !is_served(&plane, &control, busy);
    wait_until("the queues to be full", WAIT_TIMEOUT, is_full);
    // The watch for this one's heartbeat has to be opened through the full queue.
    nodes.push(start_node(&plane, &users[0], "late"));

    control_kubelet.wait_until_served_by_other_than(busy);
    thread::sleep(Duration::from_secs(4));
    assert!(is_full(), "the queues did not stay full");
    for (kubelet, hawser) in &nodes {
        kubelet.assert_undisturbed();
        assert!(hawser.events_named("evicted").is_empty());
    }
    for (kubelet, hawser) in &nodes[..users.len()] {
        assert_eq!(kubelet.served_by(), Some(busy));
        assert!(!hawser.events_named("discovered").is_empty());
    }

    let events = audit_events(&plane);
    let is_from_hawser = |event: &&Value| text(&event["userAgent"]).starts_with("hawser/");
    let logged_users: BTreeSet<_> = events
        .iter()
        .filter(is_from_hawser)
        .map(|event| text(&event["user"]["username"]))
        .collect();
    assert_eq!(logged_users, BTreeSet::from([CONTROL]));
    let is_renewal =
        |event: &Value| event["verb"] == "patch" && event["objectRef"]["resource"] == "leases";
    assert!(events.iter().any(is_renewal), "the policy leaves out more than reads");
}

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy").join(name)
}

fn start_control_plane() -> ControlPlane {
    let network = Network::new();
    let etcd = Etcd::start(&[network.host()], Etcd::DEFAULT_ELECTION_TIMEOUT);
    let datastore = etcd.members[0].address();
    let mut plane = ControlPlane::without_servers(network, etcd);
    let policy = format!("--audit-policy-file={}", shipped("audit-policy.yaml").display());
    // Probes must also bear the highest rate at which a server closes HTTP/2 connections.
    let flags = [&policy, "--audit-log-path=-", "--goaway-chance=0.02"];
    for _ in 0..2 {
        plane.add_server(plane.network.host(), datastore, &flags);
    }
    plane.wait_for_server(0);
    plane.wait_for_server(1);
    plane.wait_until_all_listed();

    let kubectl = || plane.admin.kubectl(&plane.node, plane.servers[0].address());
    run(kubectl().args(["create", "--validate=strict", "-f"]).arg(shipped("flow-schema.yaml")));
    let role = "create role hawser --verb=get,watch --resource-name=kubernetes \
                --resource=services,endpointslices.discovery.k8s.io";
    run(kubectl().args(role.split_whitespace()));
    let binding = "create rolebinding hawser --role=hawser --user=hawser --user";
    run(kubectl().args(binding.split_whitespace()).arg(CONTROL));

    let few_seats = json!({
        "metadata": {"annotations": {"apf.kubernetes.io/autoupdate-spec": "false"}},
        "spec": {"limited": {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0}},
    });
    let mut admin = plane.connect(&plane.admin, plane.servers[0].address());
    for level in ["system", "global-default"] {
        let path =
            format!("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/{level}");
        wait_until("the priority level to be changed", WAIT_TIMEOUT, || {
            admin.request("PATCH", &path, Some(&few_seats)).unwrap().is_success()
        });
    }
    plane
}

fn start_node(plane: &ControlPlane, user: &User, name: &str) -> (Kubelet, Hawser) {
    let flags = ["--discover", "--probe-interval=200ms", "--failover-after=4s"];
    let hawser = plane.hawser(Driver::Uring, user).args(flags).start();
    plane.wait_until_all_ready(&hawser);
    let kubelet = Kubelet::spawn(plane, name, hawser.address(), 10 * Kubelet::INTERVAL);
    kubelet.wait_until_served_since(Instant::now());
    (kubelet, hawser)
}

/// Sends requests whose bodies never come. Each keeps a seat of the user's priority level until the
/// server gives up on it after a minute.
fn fill_queue(
    plane: &ControlPlane,
    user: &User,
    server: usize,
) -> Vec<StreamOwned<ClientConnection, TcpStream>> {
    let address = plane.servers[server].address();
    let stall = |_| {
        let socket = plane.node.enter(|| TcpStream::connect(address)).unwrap();
        let tls = ClientConnection::new(Arc::clone(&user.tls), address.ip().into()).unwrap();
        let mut stream = StreamOwned::new(tls, socket);
        let head = "POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews HTTP/1.1\r\n\
                    Host: kubernetes\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n";
        stream.write_all(head.as_bytes()).unwrap();
        stream.flush().unwrap();
        stream
    };
    (0..STALLED_REQUESTS).map(stall).collect()
}

/// Returns whether the user can read the `kubernetes` Service without waiting in a queue.
fn is_served(plane: &ControlPlane, user: &User, server: usize) -> bool {
    let socket = plane.node.enter(|| TcpStream::connect(plane.servers[server].address())).unwrap();
    let connection = Https::over(socket, &user.tls, Duration::from_secs(1));
    match connection.and_then(|mut connection| connection.get(KUBERNETES_SERVICE)) {
        Ok(reply) => reply.is_success(),
        Err(error) if error.kind() == ErrorKind::TimedOut => false,
        Err(error) => panic!("cannot ask for the Service: {error}"),
    }
}

fn audit_events(plane: &ControlPlane) -> Vec<Value> {
    let mut events = Vec::new();
    for server in &plane.servers {
        events.extend(server.daemon.log().lines().flat_map(serde_json::from_str::<Value>));
    }
    events
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
