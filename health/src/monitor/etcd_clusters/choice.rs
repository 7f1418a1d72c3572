//! Decides when the etcd cluster in use gives way to another.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::probe::EtcdClusterId;

const REJECTED_MAX: usize = 16;
/// How long a change must last before it counts for a rejected cluster. It spans several pings and
/// readiness probes, so that no single result moves an apiserver to other data.
const HOLD_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ClusterKey {
    pub(super) id: EtcdClusterId,
    /// Whether these members have been dropped by another member that has the same cluster ID.
    pub(super) is_dropped: bool,
}

/// The reasons to believe that a cluster is the node's own. The first field outranks the second.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Support {
    pub(super) has_supervisor: bool,
    pub(super) has_configured_server: bool,
}

/// A cluster that has a passing member.
#[derive(Clone, Copy, Default)]
pub(super) struct Candidate {
    pub(super) support: Support,
    /// Whether a member has the address of a former member of the chosen cluster. That host has
    /// left the chosen cluster for this one, as in a restore.
    pub(super) is_successor: bool,
}

pub(super) type Candidates = BTreeMap<ClusterKey, Candidate>;

/// The timers are not handed over in an upgrade, so they start again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Choice {
    pub(super) chosen: Option<ClusterKey>,
    /// The oldest comes first.
    #[serde(default)]
    rejected_clusters: Vec<Rejection>,
    /// A rejected cluster that ranks first, and since when it has.
    #[serde(skip)]
    preferred_since: Option<(ClusterKey, Instant)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Rejection {
    cluster: ClusterKey,
    support_to_exceed: Support,
    #[serde(skip)]
    has_had_less_since: Option<Instant>,
}

impl Choice {
    /// Chooses the best candidate and rejects none, for use while some members have yet to answer.
    pub(super) fn choose_provisionally(&mut self, candidates: &Candidates) {
        self.chosen = self.best(candidates.iter(), false).or(self.chosen);
    }

    pub(super) fn choose(
        &mut self,
        now: Instant,
        candidates: &Candidates,
        pings_supervisors: bool,
    ) {
        if self.chosen.is_none() {
            self.choose_provisionally(candidates);
        }
        let Some(chosen) = self.chosen else { return };
        // A cluster that could not be compared with the chosen one needs a supervisor, or, where
        // supervisors are not checked, a configured server.
        let presumed = Support { has_supervisor: false, has_configured_server: pings_supervisors };
        let chosen_support = candidates.get(&chosen).map(|candidate| candidate.support);
        for (&key, candidate) in candidates {
            if key != chosen && !candidate.is_successor {
                let has_lost = key.is_dropped
                    || chosen_support.is_some_and(|support| {
                        support.has_supervisor || support >= candidate.support
                    });
                self.reject(key, if has_lost { candidate.support } else { presumed });
            }
        }
        self.follow_lost_support(now, candidates, presumed);

        let eligible =
            candidates.iter().filter(|&(&key, candidate)| self.is_eligible(key, candidate));
        let best = self.best(eligible, pings_supervisors).filter(|&best| best != chosen);
        self.preferred_since = self.preferred_since.filter(|&(key, _)| Some(key) == best);
        if let Some(best) = best {
            let (_, since) = *self.preferred_since.get_or_insert((best, now));
            if now - since >= HOLD_TIME || self.is_new_restore(best, &candidates[&best]) {
                self.chosen = Some(best);
                self.preferred_since = None;
                self.rejected_clusters.retain(|rejection| rejection.cluster != best);
                self.reject(chosen, chosen_support.unwrap_or(presumed));
            }
        }
        for (&key, candidate) in candidates {
            if Some(key) != self.chosen {
                self.reject(key, candidate.support);
            }
        }
    }

    fn best<'a>(
        &self,
        candidates: impl Iterator<Item = (&'a ClusterKey, &'a Candidate)>,
        pings_supervisors: bool,
    ) -> Option<ClusterKey> {
        let best = candidates.max_by_key(|&(&key, candidate)| {
            let Support { has_supervisor, has_configured_server } = candidate.support;
            // A restore begins by stopping every supervisor, and the restored member answers before
            // its own supervisor does. The configured server says nothing about that.
            let looks_restored = pings_supervisors && !has_supervisor && candidate.is_successor;
            let is_chosen = Some(key) == self.chosen;
            (!key.is_dropped, has_supervisor, looks_restored, has_configured_server, is_chosen)
        });
        best.map(|(&key, _)| key)
    }

    fn support_to_exceed(&self, key: ClusterKey) -> Option<Support> {
        let rejection = self.rejected_clusters.iter().find(|rejection| rejection.cluster == key)?;
        Some(rejection.support_to_exceed)
    }

    /// A successor is newer than the chosen cluster, so it cannot hold data that a restore discarded.
    fn is_eligible(&self, key: ClusterKey, candidate: &Candidate) -> bool {
        candidate.is_successor
            || self.support_to_exceed(key).is_none_or(|support| candidate.support > support)
    }

    /// A restored member answers before its supervisor does. Waiting after either would keep the
    /// apiserver on the discarded data.
    fn is_new_restore(&self, key: ClusterKey, candidate: &Candidate) -> bool {
        let is_new = self
            .support_to_exceed(key)
            .is_none_or(|earlier| candidate.support.has_supervisor && !earlier.has_supervisor);
        candidate.is_successor && is_new
    }

    /// Once a rejected cluster has been without a supervisor for the hold time, starting one counts
    /// as more support. That is how an operator goes back to it.
    fn follow_lost_support(&mut self, now: Instant, candidates: &Candidates, presumed: Support) {
        for rejection in &mut self.rejected_clusters {
            let support = candidates.get(&rejection.cluster).map(|candidate| candidate.support);
            let has_supervisor = support.is_some_and(|support| support.has_supervisor);
            if has_supervisor || !rejection.support_to_exceed.has_supervisor {
                rejection.has_had_less_since = None;
            } else if now - *rejection.has_had_less_since.get_or_insert(now) >= HOLD_TIME {
                rejection.support_to_exceed = presumed;
            }
        }
    }

    /// A cluster that is rejected already keeps its record.
    fn reject(&mut self, cluster: ClusterKey, support_to_exceed: Support) {
        if self.support_to_exceed(cluster).is_some() {
            return;
        }
        if self.rejected_clusters.len() >= REJECTED_MAX {
            self.rejected_clusters.remove(0);
        }
        let rejection = Rejection { cluster, support_to_exceed, has_had_less_since: None };
        self.rejected_clusters.push(rejection);
    }
}
