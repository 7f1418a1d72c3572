//! What a monitor hands over in an upgrade, and how the next one takes it over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::event_loop::{Monitor, StateChange};
use super::proof_decision::Change;
use super::snapshot::{HealthSnapshot, Verdict};
use super::status::AdminState;
use crate::Address;
use crate::judge::{Role, State};

impl Monitor {
    /// The state to hand over in an upgrade.
    pub fn snapshot(&self) -> HealthSnapshot {
        let verdicts: Vec<_> = self.status().backends.into_iter().map(Verdict::new).collect();
        let mut unproven = Vec::new();
        if self.change == Some(Change::Cluster) {
            unproven.extend(verdicts.iter().map(|verdict| verdict.backend));
        }
        HealthSnapshot {
            verdicts,
            members: self.setup.membership.catalog().members().collect(),
            resolved: self.setup.membership.resolved_names(),
            cluster: Some(self.setup.cluster.clone()),
            previous_cluster_backends: self.previous_cluster_backends.clone(),
            unproven,
            etcd: Box::new(self.etcd_clusters.choice()),
            seed_filter: Box::new(self.seed_filter.clone()),
        }
    }

    /// Takes over the state of the previous process in an upgrade. Call it before [`Self::run`].
    pub fn inherit(
        &mut self,
        admin_states: BTreeMap<Address, AdminState>,
        mut snapshot: HealthSnapshot,
    ) {
        let now = Instant::now();
        self.admin_states = admin_states;
        self.seed_filter = *snapshot.seed_filter;
        self.previous_cluster_backends = snapshot.previous_cluster_backends;
        // The judge is first given every inherited backend, so that it knows, and drains, one that
        // is no longer listed.
        let inherited: Vec<_> =
            snapshot.verdicts.iter().map(|verdict| (verdict.backend, Role::Member)).collect();
        self.judge.set_backends(now, &inherited);
        // Release 0.1.0 does not say which cluster its state is from.
        let is_same_cluster =
            snapshot.cluster.is_none_or(|earlier| self.setup.cluster.continues(&earlier));
        if is_same_cluster {
            self.etcd_clusters.inherit(*snapshot.etcd);
        } else {
            snapshot.members.clear();
            self.leave_cluster();
        }
        if !is_same_cluster || !snapshot.unproven.is_empty() {
            self.change = Some(Change::Cluster);
        }
        self.setup.membership.restore(snapshot.resolved, snapshot.members);
        let listed = self.setup.membership.catalog().backends();
        self.judge.set_backends(now, &listed);
        let listed: BTreeSet<_> = listed.into_iter().map(|(address, _)| address).collect();
        let unproven: BTreeSet<_> = snapshot.unproven.into_iter().collect();
        for verdict in snapshot.verdicts {
            let state = verdict.state();
            let Verdict { backend, reason, age, latency, .. } = verdict;
            let since = now.checked_sub(age).unwrap_or(now);
            // The drain of an unlisted backend starts again. Otherwise the judge could forget the
            // backend before its connections have been handed over.
            let is_listed = listed.contains(&backend);
            let judged_at = if is_listed { since } else { now };
            self.judge.restore_state(now, backend, state, judged_at, &reason, latency);
            self.last_changes.insert(backend, StateChange { at: since, reason });
            if state == State::Ready && is_same_cluster && !unproven.contains(&backend) {
                self.results.inherit_pass(backend);
            }
        }
    }
}
