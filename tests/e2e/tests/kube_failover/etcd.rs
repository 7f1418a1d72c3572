//! Real etcd clusters, both as hawser's backends and as the datastore of its apiservers.

use std::thread;
use std::time::{Duration, Instant};

use hawser_rig::kube::{ControlPlane, Etcd, Fault, Kubelet};
use hawser_rig::{Driver, Hawser, Host, Https, Network, WAIT_TIMEOUT, wait_until};

/// Starts three voters and a learner. Returns the cluster, the learner's index and a host for the
/// client.
fn cluster_with_a_learner() -> (Etcd, usize, Host) {
    let network = Network::new();
    let mut etcd = Etcd::start(
        &[network.host(), network.host(), network.host()],
        Etcd::DEFAULT_ELECTION_TIMEOUT,
    );
    let learner = etcd.add_learner(&network.host());
    (etcd, learner, network.host())
}

/// Returns once the voters are ready. It uses least-connections, so that every usable member gets
/// connections.
fn start_hawser(etcd: &Etcd, learner: usize, node: &Host) -> Hawser {
    let hawser = Hawser::builder(Driver::Uring)
        .in_host(node)
        .args(["--probe", "etcd", "--balance", "least-connections"])
        .arg("--ca")
        .arg(etcd.ca.path())
        .arg("--cert")
        .arg(&etcd.client.cert_path)
        .arg("--key")
        .arg(&etcd.client.key_path)
        .backends(etcd.members.iter().map(|member| member.address()))
        .start();
    for voter in &etcd.members[..learner] {
        hawser.wait_for_state(voter.address(), "ready", WAIT_TIMEOUT);
    }
    hawser
}

/// Opens twelve connections, and returns each with the index of its member.
fn connect_many(etcd: &Etcd, node: &Host, hawser: &Hawser) -> Vec<(usize, Https)> {
    let connect = |_| {
        let connection = Https::connect(node, hawser.address(), &etcd.tls).unwrap();
        (etcd.member_with(connection.server_certificate()), connection)
    };
    (0..12).map(connect).collect()
}

#[test]
#[ignore = "needs root and etcd"]
fn a_learner_is_never_routed_to_and_a_frozen_member_is_left() {
    let (etcd, learner, node) = cluster_with_a_learner();
    let hawser = start_hawser(&etcd, learner, &node);
    let mut connections = connect_many(&etcd, &node, &hawser);
    let is_used = |member| connections.iter().any(|(used, _)| *used == member);
    assert!((0..learner).all(is_used) && !is_used(learner));
    hawser.wait_for_state(etcd.members[learner].address(), "not-ready", WAIT_TIMEOUT);

    let frozen = (etcd.leader() + 1) % learner;
    etcd.members[frozen].daemon.freeze();
    let address = etcd.members[frozen].address();
    hawser.wait_for_event("an eviction", WAIT_TIMEOUT, |event| event.is_about("evicted", address));
    for (member, connection) in &mut connections {
        let start = Instant::now();
        assert_eq!(Etcd::reads(connection), *member != frozen, "a connection to member {member}");
        assert!(start.elapsed() < WAIT_TIMEOUT, "the connection hung instead of being reset");
    }
    for (member, _) in connect_many(&etcd, &node, &hawser) {
        assert!(member != frozen && member != learner);
    }
}

#[test]
#[ignore = "needs root and etcd"]
fn loss_of_quorum_resets_nothing() {
    let (etcd, learner, node) = cluster_with_a_learner();
    let hawser = start_hawser(&etcd, learner, &node);
    let mut connections = connect_many(&etcd, &node, &hawser);

    // Every member still answers its clients, but receives nothing from its peers.
    let start = Instant::now();
    for member in &etcd.members {
        member.host.reject_incoming(Etcd::PEER_PORT);
    }
    hawser.wait_for_event("the loss to be noticed", WAIT_TIMEOUT, |event| {
        event.is("held") && event.at > start
    });
    thread::sleep(Duration::from_secs(8));
    for member in &etcd.members {
        member.host.heal();
    }

    for voter in &etcd.members[..learner] {
        hawser.wait_for_state(voter.address(), "ready", 2 * WAIT_TIMEOUT);
    }
    for (member, connection) in &mut connections {
        wait_until(
            &format!("a read on the old connection to member {member}"),
            WAIT_TIMEOUT,
            || Etcd::reads(connection),
        );
    }
}

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn a_powered_off_leader_is_left_without_waiting_for_the_election() {
    let plane = ControlPlane::stacked(Duration::from_secs(5));
    let user = plane.node_user("node");
    let hawser =
        plane.hawser(Driver::Uring, &user).args(["--balance", "least-connections"]).start();
    plane.wait_until_all_ready(&hawser);
    let clients = Kubelet::on_each_server(&plane, "node", hawser.address());
    let leader = plane.etcd.leader();
    let survivors = [1, 2].map(|offset| (leader + offset) % 3);

    let start = Instant::now();
    plane.servers[leader].inject_fault(Fault::PowerOff);
    // Blocking the election fixes the order of events on a machine of any speed.
    let voter = &plane.servers[survivors[0]].host;
    voter.reject_incoming(Etcd::PEER_PORT);
    voter.reject_outgoing(Etcd::PEER_PORT);
    wait_until("the client to leave the leader", WAIT_TIMEOUT, || {
        clients[leader].connected_to().is_some_and(|server| server != leader)
    });
    println!("left the leader after {:.2?}", start.elapsed());
    voter.heal();

    clients[leader].wait_until_served_since(Instant::now());
    for survivor in survivors {
        hawser.wait_for_state(plane.servers[survivor].address(), "ready", 2 * WAIT_TIMEOUT);
        clients[survivor].assert_undisturbed();
        let gap = clients[survivor].renewals().longest_gap_since(start);
        assert!(gap > Duration::from_secs(3), "there was no election to wait for: {gap:?}");
    }
    assert_eq!(clients[leader].resets(), 1);
}

#[test]
#[ignore = "needs root and etcd"]
fn a_member_with_traffic_is_read_often_and_is_left_when_it_loses_its_peers() {
    let (etcd, learner, node) = cluster_with_a_learner();
    let hawser = start_hawser(&etcd, learner, &node);
    let leader = etcd.leader();
    let mut connections = connect_many(&etcd, &node, &hawser);
    connections.retain(|&(member, _)| member != leader);
    let (follower, mut connection) = connections.swap_remove(0);
    drop(connections);
    // This needs no quorum. Like gRPC's acknowledgements, its answers leave a client no wait to report.
    let mut is_answered = || connection.get("/version").is_ok();

    // The member's routine probes would make at most three reads in this time. The learner makes none,
    // and the other two make at most three each.
    let was_often = (0..3).any(|_| {
        let start = Instant::now();
        let before = etcd.reads_served();
        let mut counted_at = start;
        wait_until("reads by the probes", 2 * WAIT_TIMEOUT, || {
            assert!(is_answered());
            if counted_at.elapsed() < Duration::from_secs(1) {
                return false;
            }
            counted_at = Instant::now();
            etcd.reads_served() >= before + 11
        });
        start.elapsed() < Duration::from_secs(12)
    });
    assert!(was_often);

    let member = &etcd.members[follower];
    let start = Instant::now();
    member.host.reject_incoming(Etcd::PEER_PORT);
    member.host.reject_outgoing(Etcd::PEER_PORT);
    wait_until("the connection to be reset", 2 * WAIT_TIMEOUT, || !is_answered());
    println!("left the member after {:.2?}", start.elapsed());
    hawser.wait_for_event("the eviction", WAIT_TIMEOUT, |event| {
        event.is_about("evicted", member.address())
    });
}
