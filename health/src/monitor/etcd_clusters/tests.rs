//! Sequences of answers from a split etcd cluster, and the members that are used after each.

use std::net::SocketAddr;

use super::*;

const OLD: u64 = 0xa;
const NEW: u64 = 0xb;
const ALL: &[u64] = &[1, 2, 3];

/// A member's ID is the last byte of its address.
struct Node {
    clusters: EtcdClusters,
    now: Instant,
    observed: Observations,
}

fn socket(host: u8) -> SocketAddr {
    ([10, 0, 0, host], 2379).into()
}

fn address(host: u8) -> Address {
    socket(host).into()
}

impl Node {
    fn starting(configured: &[u8]) -> Self {
        let backend = |host| {
            let is_configured = configured.contains(&host);
            (address(host), ObservedBackend { is_configured, has_failed: false })
        };
        let backends = (1..=3).map(backend).collect();
        let observed = Observations { backends, pings_supervisors: true, is_resolving: false };
        Self { clusters: EtcdClusters::new(), now: Instant::now(), observed }
    }

    fn remembering(cluster: u64, hosts: &[u8], configured: &[u8]) -> Self {
        let mut node = Self::starting(configured);
        let servers = hosts.iter().copied().map(socket).collect();
        let etcd_cluster = Some(EtcdClusterId(cluster));
        node.clusters.set_remembered(StoredList { servers, etcd_cluster });
        node
    }

    fn with_three_members(configured: &[u8], supervisors: &[u8]) -> Self {
        let mut node = Self::starting(configured);
        node.supervisors(supervisors);
        for host in 1..=3 {
            node.pass(host, OLD, ALL);
        }
        assert_eq!(node.foreign(), [0; 0]);
        node
    }

    fn pass(&mut self, host: u8, cluster: u64, members: &[u64]) {
        self.now += Duration::from_secs(1);
        let cluster_id = EtcdClusterId(cluster);
        let view = EtcdView { cluster_id, member_id: host.into(), members: members.to_vec() };
        self.clusters.on_pass(self.now, address(host), self.now, view);
        self.foreign();
    }

    fn fail(&mut self, host: u8) {
        self.observed.backends.get_mut(&address(host)).unwrap().has_failed = true;
        self.clusters.on_other_answer(address(host), &Outcome::Refused);
        self.foreign();
    }

    fn supervisors(&mut self, up: &[u8]) {
        for host in 1..=3 {
            self.clusters.on_supervisor(address(host), up.contains(&host));
        }
        self.foreign();
    }

    fn foreign(&mut self) -> Vec<u8> {
        self.clusters.choose(self.now, &self.observed);
        (1..=4).filter(|&host| self.clusters.is_foreign(address(host))).collect()
    }

    fn foreign_after(&mut self, seconds: u64) -> Vec<u8> {
        self.now += Duration::from_secs(seconds);
        self.foreign()
    }

    fn withholds_proof(&self, host: u8) -> bool {
        self.clusters.awaits_other_members(address(host), true)
    }
}

#[test]
fn a_supervisor_decides_and_then_the_configured_server_and_then_the_cluster_in_use() {
    for (configured, supervisors, foreign) in [
        (&[1][..], &[1][..], &[2, 3][..]),
        (&[2], &[1], &[2, 3]),
        (&[1], &[], &[2, 3]),
        (&[1], &[1, 2], &[2, 3]),
        (&[1], &[2], &[1]),
        (&[2], &[1, 2], &[1]),
        (&[1, 2, 3], &[1, 2], &[1]),
        // With every supervisor stopped, a restore is under way.
        (&[2], &[], &[2, 3]),
    ] {
        let mut node = Node::with_three_members(configured, supervisors);
        node.pass(1, NEW, &[1]);
        assert_eq!(node.foreign(), foreign, "{configured:?} {supervisors:?}");
    }
}

#[test]
fn a_rejected_cluster_does_not_return_on_the_support_that_it_lost_with() {
    for cluster in [NEW, OLD] {
        let mut node = Node::with_three_members(&[1], &[1, 2]);
        node.pass(1, cluster, &[1]);
        node.supervisors(&[1]);
        node.foreign_after(5);
        node.supervisors(&[2]);
        assert_eq!(node.foreign_after(600), [2, 3], "the restored member's supervisor is down");
        node.fail(1);
        assert_eq!(node.foreign_after(600), [2, 3], "the restored member is down");

        node.supervisors(&[]);
        node.foreign_after(30);
        node.supervisors(&[2]);
        assert_eq!(node.foreign_after(30), [1], "the operator has gone back to the old cluster");
    }
}

#[test]
fn more_support_must_rank_first_for_thirty_seconds_without_a_break() {
    let mut node = Node::with_three_members(&[2], &[1]);
    node.pass(1, NEW, &[1]);
    node.supervisors(&[3]);
    assert_eq!(node.foreign_after(29), [2, 3]);
    node.supervisors(&[1]);
    node.supervisors(&[3]);
    assert_eq!(node.foreign_after(29), [2, 3]);
    assert_eq!(node.foreign_after(1), [1]);
}

#[test]
fn a_probe_that_was_not_sent_or_was_throttled_changes_nothing() {
    let mut node = Node::with_three_members(&[1], &[1]);
    node.pass(1, NEW, &[1]);
    for outcome in [Outcome::Unasked("no descriptors".to_owned()), Outcome::Throttled] {
        node.clusters.on_other_answer(address(1), &outcome);
        node.supervisors(&[1, 2]);
        assert_eq!(node.foreign_after(600), [2, 3]);
    }
}

#[test]
fn a_restored_member_that_lost_at_first_is_used_as_soon_as_its_supervisor_starts() {
    let mut node = Node::with_three_members(&[2], &[2]);
    node.pass(1, NEW, &[1]);
    assert_eq!(node.foreign(), [1]);
    node.supervisors(&[1]);
    assert_eq!(node.foreign(), [2, 3]);
}

#[test]
fn a_restored_member_that_lost_at_first_is_used_once_the_others_stay_down() {
    let mut node = Node::with_three_members(&[2], &[1, 2]);
    node.pass(1, NEW, &[1]);
    node.fail(2);
    node.fail(3);
    assert_eq!(node.foreign_after(29), [1]);
    assert_eq!(node.foreign_after(1), [2, 3]);
    node.pass(2, NEW, &[1, 2]);
    assert_eq!(node.foreign(), [3]);
}

#[test]
fn dropped_members_stay_out_after_an_upgrade_until_they_are_listed_again() {
    let mut before = Node::with_three_members(&[2], &[1]);
    before.pass(1, OLD, &[1]);
    let json = serde_json::to_string(&before.clusters.choice()).unwrap();

    let mut node = Node::starting(&[2]);
    node.clusters.inherit(serde_json::from_str(&json).unwrap());
    node.supervisors(&[]);
    node.pass(2, OLD, ALL);
    node.pass(3, OLD, ALL);
    assert_eq!(node.foreign_after(600), [2, 3]);
    node.pass(1, OLD, &[1, 2]);
    assert_eq!(node.foreign(), [3]);
}

#[test]
fn after_a_restart_a_discarded_member_that_answers_first_is_not_used() {
    let mut node = Node::remembering(NEW, &[1], &[2]);
    node.pass(2, OLD, ALL);
    assert_eq!(node.foreign(), [2]);
    node.supervisors(&[]);
    node.pass(3, OLD, ALL);
    node.fail(1);
    assert_eq!(node.foreign_after(600), [2, 3]);

    let mut node = Node::remembering(NEW, &[1], &[2]);
    node.supervisors(&[1, 2]);
    node.pass(2, OLD, ALL);
    node.pass(3, OLD, ALL);
    node.pass(1, NEW, &[1]);
    assert_eq!(node.foreign_after(600), [2, 3], "both clusters have a supervisor");
}

#[test]
fn a_restore_during_a_stop_is_followed() {
    let mut node = Node::remembering(OLD, &[1, 2, 3], &[2]);
    node.pass(2, OLD, ALL);
    node.supervisors(&[1]);
    node.pass(3, OLD, ALL);
    assert!(node.withholds_proof(2));
    node.pass(1, NEW, &[1]);
    assert!(!node.withholds_proof(1));
    assert_eq!(
        node.clusters.describe_split().unwrap(),
        "using cluster b (10.0.0.1:2379), and not cluster a (10.0.0.2:2379 10.0.0.3:2379)"
    );

    let mut node = Node::remembering(OLD, &[2, 3], &[1]);
    node.supervisors(&[1]);
    node.fail(2);
    node.fail(3);
    node.pass(1, NEW, &[1]);
    assert_eq!(node.foreign_after(29), [1], "the restore was made on a new host");
    assert_eq!(node.foreign_after(1), [0; 0]);
}

#[test]
fn only_a_remembered_member_is_proof_before_every_readiness_and_ping_has_a_result() {
    let mut node = Node::starting(&[1]);
    node.pass(1, OLD, ALL);
    node.pass(2, OLD, ALL);
    node.fail(3);
    assert!(node.withholds_proof(1));
    node.supervisors(&[1]);
    assert!(!node.withholds_proof(1));

    let mut node = Node::starting(&[1]);
    node.supervisors(&[1]);
    node.pass(1, OLD, ALL);
    assert!(node.withholds_proof(1));
    node.foreign_after(15);
    assert!(!node.withholds_proof(1));

    let mut node = Node::remembering(OLD, &[1, 2, 3], &[1]);
    node.supervisors(&[1]);
    node.pass(1, OLD, ALL);
    assert!(!node.withholds_proof(1));
}

#[test]
fn a_new_member_is_not_taken_for_another_cluster() {
    let mut node = Node::with_three_members(&[], &[]);
    let backend = ObservedBackend { is_configured: true, has_failed: false };
    node.observed.backends.insert(address(4), backend);
    node.pass(4, OLD, &[1, 2, 3, 4]);
    assert_eq!(node.foreign(), [0; 0]);
    assert_eq!(node.clusters.members_with_stale_lists(), [1, 2, 3].map(address));
    for host in 1..=3 {
        node.pass(host, OLD, &[1, 2, 3, 4]);
    }
    assert_eq!(node.clusters.members_with_stale_lists(), []);
    assert_eq!(node.clusters.describe_split(), None);
}
