//! Chooses one etcd cluster when a service's backends belong to several. It does no I/O.
//!
//! That happens after a reset or a restore on one member, while the others keep their old quorum.
//! etcd derives a cluster's ID from its first members' peer URLs and its token. So a restore usually
//! gives a new ID, but a second restore on the same host gives the same one again, and a reset
//! without a snapshot keeps it. Under one ID, the side that has dropped the other from its member
//! list is the newer.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::Address;
use crate::probe::{EtcdClusterId, EtcdView};

const DEFEATS_MAX: usize = 16;

#[derive(Default)]
pub(super) struct EtcdClusters {
    members: BTreeMap<Address, Member>,
    /// Whether the supervisor on each backend's host answers, where that has been checked.
    supervisors: BTreeMap<Address, bool>,
    choice: EtcdChoice,
    /// The cluster that the state file's list belongs to.
    remembered: Option<EtcdClusterId>,
}

/// The part that is handed over in an upgrade.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct EtcdChoice {
    chosen: Option<ClusterKey>,
    /// The clusters that another was preferred to, oldest first, with the support that the other
    /// had. They are not used again with less, even while the chosen cluster is down.
    defeats: Vec<(ClusterKey, Support)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct ClusterKey {
    id: EtcdClusterId,
    /// Whether these members have been dropped by another member that has the same cluster ID.
    is_dropped: bool,
}

/// The best reason to believe that a cluster is the node's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Support {
    None,
    ConfiguredServer,
    Supervisor,
}

struct Member {
    /// What it said when it last passed readiness.
    view: EtcdView,
    view_asked_at: Instant,
    /// When it first answered under its present IDs.
    first_seen_at: Instant,
    is_passing: bool,
    is_dropped: bool,
}

/// A cluster that has a passing member.
#[derive(Clone, Copy, Default)]
struct Candidate {
    has_supervisor: bool,
    has_configured_server: bool,
}

impl Candidate {
    fn support(self) -> Support {
        if self.has_supervisor {
            Support::Supervisor
        } else if self.has_configured_server {
            Support::ConfiguredServer
        } else {
            Support::None
        }
    }
}

impl Member {
    fn key(&self) -> ClusterKey {
        ClusterKey { id: self.view.cluster_id, is_dropped: self.is_dropped }
    }

    fn lists(&self, other: &Self) -> bool {
        self.view.members.contains(&other.view.member_id)
    }

    /// Whether this member's list leaves `other` out, in a way that suggests that it is the newer.
    fn omits(&self, other: &Self) -> bool {
        let is_newer = other.lists(self) || self.view.members.len() < other.view.members.len();
        self.is_passing
            && self.view.cluster_id == other.view.cluster_id
            && self.lists(self)
            && !self.lists(other)
            && is_newer
    }
}

impl EtcdClusters {
    pub(super) fn choice(&self) -> EtcdChoice {
        self.choice.clone()
    }

    pub(super) fn inherit(&mut self, choice: EtcdChoice) {
        self.choice = choice;
    }

    pub(super) fn set_remembered(&mut self, cluster: Option<EtcdClusterId>) {
        self.remembered = cluster;
    }

    pub(super) fn on_pass(
        &mut self,
        now: Instant,
        backend: Address,
        asked_at: Instant,
        view: EtcdView,
    ) {
        let ids = |view: &EtcdView| (view.cluster_id, view.member_id);
        let same = self.members.get(&backend).filter(|member| ids(&member.view) == ids(&view));
        let member = Member {
            first_seen_at: same.map_or(now, |member| member.first_seen_at),
            is_dropped: same.is_some_and(|member| member.is_dropped),
            view,
            view_asked_at: asked_at,
            is_passing: true,
        };
        self.members.insert(backend, member);
    }

    /// Records that a backend has failed readiness, or is down.
    pub(super) fn on_failure(&mut self, backend: Address) {
        if let Some(member) = self.members.get_mut(&backend) {
            member.is_passing = false;
        }
    }

    pub(super) fn on_supervisor(&mut self, backend: Address, is_up: bool) {
        self.supervisors.insert(backend, is_up);
    }

    pub(super) fn lacks_supervisor(&self, backend: Address) -> bool {
        self.supervisors.get(&backend) == Some(&false)
    }

    pub(super) fn retain(&mut self, is_known: impl Fn(Address) -> bool) {
        self.members.retain(|&backend, _| is_known(backend));
        self.supervisors.retain(|&backend, _| is_known(backend));
    }

    pub(super) fn is_foreign(&self, backend: Address) -> bool {
        self.members.get(&backend).is_some_and(|member| Some(member.key()) != self.choice.chosen)
    }

    /// Says why a backend must not be used, if it belongs to another cluster than the chosen one.
    pub(super) fn why_foreign(&self, backend: Address) -> Option<String> {
        let own = self.members.get(&backend)?.key();
        let chosen = self.choice.chosen.filter(|&chosen| chosen != own)?;
        if own.id == chosen.id {
            return Some(format!("it is no longer a member of etcd cluster {}", own.id));
        }
        Some(format!("it belongs to etcd cluster {}, and cluster {} is in use", own.id, chosen.id))
    }

    /// Names the chosen cluster and the others that work, each with its backends. Returns `None`
    /// if there is no other.
    pub(super) fn describe_split(&self) -> Option<String> {
        let chosen = self.choice.chosen?;
        let mut clusters: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (backend, member) in self.members.iter().filter(|(_, member)| member.is_passing) {
            clusters.entry(member.key()).or_default().push(backend.to_string());
        }
        let describe = |key: ClusterKey, backends: Vec<String>| {
            let what = if key.is_dropped { "the former members of cluster" } else { "cluster" };
            format!("{what} {} ({})", key.id, backends.join(" "))
        };
        let used = describe(chosen, clusters.remove(&chosen)?);
        let others: Vec<_> = clusters.into_iter().map(|(key, all)| describe(key, all)).collect();
        if others.is_empty() {
            return None;
        }
        Some(format!("using {used}, and not {}", others.join(" or ")))
    }

    /// Returns the members whose list leaves out another, but may only be older than that member.
    pub(super) fn lists_in_doubt(&self) -> Vec<Address> {
        let is_in_doubt = |member: &Member| {
            self.members
                .values()
                .any(|other| member.omits(other) && member.view_asked_at < other.first_seen_at)
        };
        let in_doubt = self.members.iter().filter(|(_, member)| is_in_doubt(member));
        in_doubt.map(|(&backend, _)| backend).collect()
    }

    /// Chooses the cluster to use, from what has been recorded.
    pub(super) fn choose(&mut self, is_configured: impl Fn(Address) -> bool) {
        self.mark_dropped_members();
        let mut candidates: BTreeMap<ClusterKey, Candidate> = BTreeMap::new();
        for (&backend, member) in self.members.iter().filter(|(_, member)| member.is_passing) {
            let candidate = candidates.entry(member.key()).or_default();
            candidate.has_supervisor |= self.supervisors.get(&backend) == Some(&true);
            candidate.has_configured_server |= is_configured(backend);
        }
        let eligible =
            candidates.iter().filter(|&(&key, &candidate)| self.is_eligible(key, candidate));
        let best = eligible.max_by_key(|&(&key, candidate)| {
            (
                !key.is_dropped,
                candidate.has_supervisor,
                candidate.has_configured_server,
                Some(key.id) == self.remembered,
                Some(key) == self.choice.chosen,
            )
        });
        let Some((&winner, &candidate)) = best else { return };
        self.choice.chosen = Some(winner);
        self.choice.defeats.retain(|&(key, _)| key != winner);
        for &loser in candidates.keys().filter(|&&key| key != winner) {
            self.record_defeat(loser, candidate.support());
        }
    }

    fn is_eligible(&self, key: ClusterKey, candidate: Candidate) -> bool {
        let defeat = self.choice.defeats.iter().find(|&&(loser, _)| loser == key);
        defeat.is_none_or(|&(_, needed)| candidate.support() >= needed)
    }

    fn record_defeat(&mut self, loser: ClusterKey, support: Support) {
        let defeats = &mut self.choice.defeats;
        if let Some((_, needed)) = defeats.iter_mut().find(|(key, _)| *key == loser) {
            *needed = support.max(*needed);
            return;
        }
        if defeats.len() >= DEFEATS_MAX {
            defeats.remove(0);
        }
        defeats.push((loser, support));
    }

    /// A member stays dropped until a member that is not dropped lists it again.
    fn mark_dropped_members(&mut self) {
        let mut marks = Vec::new();
        for member in self.members.values() {
            let mut others = self.members.values();
            let is_omitted = others
                .clone()
                .any(|other| other.omits(member) && other.view_asked_at >= member.first_seen_at);
            let is_listed =
                others.any(|other| other.is_passing && !other.is_dropped && other.lists(member));
            marks.push(is_omitted || (member.is_dropped && !is_listed));
        }
        for (member, is_dropped) in self.members.values_mut().zip(marks) {
            member.is_dropped = is_dropped;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;
    use std::time::Duration;

    use super::*;

    const OLD: u64 = 0xa;
    const NEW: u64 = 0xb;

    /// A member's ID is the last byte of its address.
    struct Node {
        clusters: EtcdClusters,
        now: Instant,
        configured: Vec<u8>,
    }

    fn address(host: u8) -> Address {
        SocketAddr::from(([10, 0, 0, host], 2379)).into()
    }

    impl Node {
        fn with_three_members(configured: &[u8]) -> Self {
            let clusters = EtcdClusters::default();
            let mut node = Self { clusters, now: Instant::now(), configured: configured.to_vec() };
            for host in 1..=3 {
                node.pass(host, OLD, &[1, 2, 3]);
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

        fn supervisors(&mut self, up: &[u8]) {
            for host in 1..=3 {
                self.clusters.on_supervisor(address(host), up.contains(&host));
            }
        }

        fn foreign(&mut self) -> Vec<u8> {
            self.clusters.choose(|backend| self.configured.iter().any(|&h| address(h) == backend));
            (1..=4).filter(|&host| self.clusters.is_foreign(address(host))).collect()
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
            (&[2], &[], &[1]),
            (&[1, 2, 3], &[], &[1]),
        ] {
            let mut node = Node::with_three_members(configured);
            node.supervisors(supervisors);
            node.pass(1, NEW, &[1]);
            assert_eq!(node.foreign(), foreign, "{configured:?} {supervisors:?}");
        }
    }

    #[test]
    fn discarded_members_stay_out_while_the_restored_one_is_down() {
        for cluster in [NEW, OLD] {
            let mut node = Node::with_three_members(&[2]);
            node.supervisors(&[1]);
            node.pass(1, cluster, &[1]);
            assert_eq!(node.foreign(), [2, 3]);

            node.supervisors(&[]);
            assert_eq!(node.foreign(), [2, 3]);
            node.clusters.on_failure(address(1));
            assert_eq!(node.foreign(), [2, 3]);

            node.supervisors(&[3]);
            assert_eq!(node.foreign(), [1], "the operator has gone back to the old cluster");
        }
    }

    #[test]
    fn a_cluster_that_replaces_the_only_other_one_is_used() {
        let mut node = Node::with_three_members(&[1, 2, 3]);
        node.pass(1, NEW, &[1]);
        node.clusters.on_failure(address(2));
        node.clusters.on_failure(address(3));
        assert_eq!(node.foreign(), [2, 3]);
        node.pass(2, NEW, &[1, 2]);
        assert_eq!(node.foreign(), [3]);
    }

    #[test]
    fn a_new_member_is_not_taken_for_another_cluster() {
        let mut node = Node::with_three_members(&[4]);
        node.pass(4, OLD, &[1, 2, 3, 4]);
        assert_eq!(node.foreign(), [0; 0]);
        assert_eq!(node.clusters.lists_in_doubt(), [1, 2, 3].map(address));
        for host in 1..=3 {
            node.pass(host, OLD, &[1, 2, 3, 4]);
        }
        assert_eq!(node.clusters.lists_in_doubt(), []);
        assert_eq!(node.clusters.describe_split(), None);
    }

    #[test]
    fn the_remembered_cluster_breaks_a_tie_and_both_are_named() {
        let mut node = Node::with_three_members(&[]);
        node.clusters.set_remembered(Some(EtcdClusterId(NEW)));
        node.pass(1, NEW, &[1]);
        assert_eq!(
            node.clusters.describe_split().unwrap(),
            "using cluster b (10.0.0.1:2379), and not cluster a (10.0.0.2:2379 10.0.0.3:2379)"
        );
    }
}
