//! Chooses one etcd cluster when a service's backends belong to several. It does no I/O.
//!
//! That happens after a reset or a restore on one member, while the others keep their old quorum.
//! etcd derives a cluster's ID from its first members' peer URLs and its token. So a restore usually
//! gives a new ID, but a second restore on the same host gives the same one again, and a reset
//! without a snapshot keeps it. Under one ID, the side that has dropped the other from its member
//! list is the newer.

mod choice;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use self::choice::{Candidates, Choice, ClusterKey};
use crate::Address;
use crate::discovery::StoredList;
use crate::judge::Outcome;
use crate::probe::{EtcdClusterId, EtcdView};

const DROPPED_MAX: usize = 1024;
/// How long after the first pass the first choice waits for the other members. Every probe has
/// timed out by then, so this matters only if one cannot be sent.
const FIRST_RESULTS_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct EtcdClusters {
    members: BTreeMap<Address, Member>,
    /// Whether the supervisor on each backend's host answers, where that has been checked.
    supervisors: BTreeMap<Address, bool>,
    state: EtcdChoice,
    /// The state file's list, and the cluster that it belongs to.
    remembered: StoredList,
}

/// The part that is handed over in an upgrade.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct EtcdChoice {
    choice: Choice,
    /// Whether some member has yet to answer its first readiness probe or ping.
    is_provisional: bool,
    /// The cluster and member IDs of those that another member has dropped, oldest first.
    dropped_members: Vec<(EtcdClusterId, u64)>,
}

/// What the monitor knows of its backends when a cluster is chosen.
pub(super) struct Observations {
    pub(super) backends: BTreeMap<Address, ObservedBackend>,
    pub(super) pings_supervisors: bool,
    /// Whether a name has yet to get its first answer or error.
    pub(super) is_resolving: bool,
}

pub(super) struct ObservedBackend {
    pub(super) is_configured: bool,
    /// Whether it has failed readiness, or left a probe unanswered for the fail timeout.
    pub(super) has_failed: bool,
}

struct Member {
    /// What it said when it last passed readiness.
    view: EtcdView,
    view_asked_at: Instant,
    /// When it first answered under its present IDs.
    first_seen_at: Instant,
    /// The cluster that this address belonged to before its present one.
    previous_cluster: Option<EtcdClusterId>,
    is_passing: bool,
    is_dropped: bool,
}

impl Member {
    fn key(&self) -> ClusterKey {
        ClusterKey { id: self.view.cluster_id, is_dropped: self.is_dropped }
    }

    fn ids(&self) -> (EtcdClusterId, u64) {
        (self.view.cluster_id, self.view.member_id)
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
    pub(super) fn new() -> Self {
        Self {
            members: BTreeMap::new(),
            supervisors: BTreeMap::new(),
            state: EtcdChoice { is_provisional: true, ..EtcdChoice::default() },
            remembered: StoredList::default(),
        }
    }

    pub(super) fn choice(&self) -> EtcdChoice {
        self.state.clone()
    }

    pub(super) fn inherit(&mut self, state: EtcdChoice) {
        self.state = state;
    }

    /// At a start, the state file's cluster is the one in use until another has replaced it.
    pub(super) fn set_remembered(&mut self, list: StoredList) {
        if let Some(id) = list.etcd_cluster
            && self.state.is_provisional
        {
            self.state.choice.chosen = Some(ClusterKey { id, is_dropped: false });
        }
        self.remembered = list;
    }

    pub(super) fn on_pass(
        &mut self,
        now: Instant,
        backend: Address,
        asked_at: Instant,
        view: EtcdView,
    ) {
        let ids = (view.cluster_id, view.member_id);
        let earlier = self.members.get(&backend);
        let same = earlier.filter(|member| member.ids() == ids);
        let previous_cluster = match earlier {
            Some(member) if member.view.cluster_id == view.cluster_id => member.previous_cluster,
            Some(member) => Some(member.view.cluster_id),
            None => None,
        };
        let member = Member {
            first_seen_at: same.map_or(now, |member| member.first_seen_at),
            is_dropped: self.state.dropped_members.contains(&ids),
            previous_cluster,
            view,
            view_asked_at: asked_at,
            is_passing: true,
        };
        self.members.insert(backend, member);
    }

    /// Records an answer to readiness that did not describe a cluster.
    pub(super) fn on_other_answer(&mut self, backend: Address, outcome: &Outcome) {
        if !matches!(outcome, Outcome::Throttled | Outcome::Unasked(_)) {
            self.on_failure(backend);
        }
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

    pub(super) fn is_foreign(&self, backend: Address) -> bool {
        self.members
            .get(&backend)
            .is_some_and(|member| Some(member.key()) != self.state.choice.chosen)
    }

    /// Says why a backend must not be used, if it belongs to another cluster than the chosen one.
    pub(super) fn why_foreign(&self, backend: Address) -> Option<String> {
        let own = self.members.get(&backend)?.key();
        let chosen = self.state.choice.chosen.filter(|&chosen| chosen != own)?;
        if own.id == chosen.id {
            return Some(format!("it is no longer a member of etcd cluster {}", own.id));
        }
        Some(format!("it belongs to etcd cluster {}, and cluster {} is in use", own.id, chosen.id))
    }

    /// Names the chosen cluster and the others that work, each with its backends. Returns `None`
    /// if there is no other.
    pub(super) fn describe_split(&self) -> Option<String> {
        let chosen = self.state.choice.chosen?;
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
    pub(super) fn members_with_stale_lists(&self) -> Vec<Address> {
        let has_stale_list = |member: &Member| {
            self.members
                .values()
                .any(|other| member.omits(other) && member.view_asked_at < other.first_seen_at)
        };
        let stale = self.members.iter().filter(|(_, member)| has_stale_list(member));
        stale.map(|(&backend, _)| backend).collect()
    }

    /// Whether a member that has yet to answer could still show that this backend's data has been
    /// discarded. A member in the state file need not wait, if its supervisor is up.
    pub(super) fn awaits_other_members(&self, backend: Address, pings_supervisors: bool) -> bool {
        let Some(member) = self.members.get(&backend) else { return false };
        let is_remembered = self.remembered_cluster_of(backend) == Some(member.view.cluster_id);
        let is_supervised = !pings_supervisors || self.supervisors.get(&backend) == Some(&true);
        self.state.is_provisional && !(is_remembered && is_supervised)
    }

    /// Chooses the cluster to use, from what has been recorded.
    pub(super) fn choose(&mut self, now: Instant, observed: &Observations) {
        self.members.retain(|backend, _| observed.backends.contains_key(backend));
        self.supervisors.retain(|backend, _| observed.backends.contains_key(backend));
        self.mark_dropped_members();
        let candidates = self.candidates(observed);
        if self.state.is_provisional {
            if self.remembered.etcd_cluster.is_none() {
                self.state.choice.choose_provisionally(&candidates);
            }
            if !self.has_first_results(now, observed) {
                return;
            }
            self.state.is_provisional = false;
        }
        self.state.choice.choose(now, &candidates, observed.pings_supervisors);
    }

    fn has_first_results(&self, now: Instant, observed: &Observations) -> bool {
        let first_pass = self.members.values().map(|member| member.first_seen_at).min();
        let Some(first_pass) = first_pass else { return false };
        let have_all_answered = observed.backends.iter().all(|(&address, backend)| {
            (backend.has_failed || self.members.contains_key(&address))
                && !self.awaits_ping(address, observed)
        });
        (have_all_answered && !observed.is_resolving) || now - first_pass >= FIRST_RESULTS_TIMEOUT
    }

    fn awaits_ping(&self, backend: Address, observed: &Observations) -> bool {
        observed.pings_supervisors && !self.supervisors.contains_key(&backend)
    }

    fn remembered_cluster_of(&self, backend: Address) -> Option<EtcdClusterId> {
        let is_listed = self.remembered.servers.iter().any(|&server| backend == server.into());
        self.remembered.etcd_cluster.filter(|_| is_listed)
    }

    fn candidates(&self, observed: &Observations) -> Candidates {
        let chosen = self.state.choice.chosen;
        let mut candidates = Candidates::new();
        for (&address, backend) in &observed.backends {
            let Some(member) = self.members.get(&address) else { continue };
            // A rejection records a cluster's support, so a rival counts only once that is known.
            let is_rival = chosen.is_some_and(|chosen| chosen != member.key());
            if !member.is_passing || (is_rival && self.awaits_ping(address, observed)) {
                continue;
            }
            let previous = member.previous_cluster.or(self.remembered_cluster_of(address));
            let candidate = candidates.entry(member.key()).or_default();
            candidate.support.has_supervisor |= self.supervisors.get(&address) == Some(&true);
            candidate.support.has_configured_server |= backend.is_configured;
            candidate.is_successor |= chosen.is_some_and(|chosen| {
                previous == Some(chosen.id) && member.view.cluster_id != chosen.id
            });
        }
        candidates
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
        let dropped = &mut self.state.dropped_members;
        for (member, is_dropped) in self.members.values_mut().zip(marks) {
            member.is_dropped = is_dropped;
            if !is_dropped {
                dropped.retain(|&ids| ids != member.ids());
            } else if !dropped.contains(&member.ids()) {
                dropped.push(member.ids());
            }
        }
        dropped.drain(..dropped.len().saturating_sub(DROPPED_MAX));
    }
}
