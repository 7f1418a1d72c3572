//! Keeps a monitor of etcd members to one cluster, by what `etcd_clusters` has chosen.

use std::time::Instant;

use super::etcd_clusters::{Observations, ObservedBackend};
use super::event_loop::Monitor;
use super::log;
use crate::judge::{Hint, Outcome, Probe, State, Test};
use crate::probe::Answer;

impl Monitor {
    /// Records an answer to readiness. A member of another cluster fails, so that the judge moves
    /// its connections under the usual rules.
    pub(super) fn check_etcd_cluster(&mut self, now: Instant, probe: Probe, answer: &mut Answer) {
        if probe.test != Test::Readiness {
            return;
        }
        let Some(view) = answer.etcd.take() else {
            self.etcd_clusters.on_other_answer(probe.backend, &answer.outcome);
            return;
        };
        self.etcd_clusters.on_pass(now, probe.backend, probe.asked_at, view);
        self.choose_etcd_cluster(now);
        if let Some(reason) = self.etcd_clusters.why_foreign(probe.backend) {
            answer.outcome = Outcome::Unfit(reason);
        }
        for backend in self.etcd_clusters.members_with_stale_lists() {
            self.judge.on_hint(now, backend, Hint::Disturbance);
        }
    }

    pub(super) fn choose_etcd_cluster(&mut self, now: Instant) {
        let membership = &self.setup.membership;
        let backends = self.judge.standings().into_iter().map(|standing| {
            let backend = ObservedBackend {
                is_configured: membership.catalog().is_configured(standing.backend),

                has_failed: standing.state >= State::NotReady,
            };
            (standing.backend, backend)
        });
        let observed = Observations {
            backends: backends.collect(),
            pings_supervisors: self.setup.probers.pings_supervisors(),
            is_resolving: membership.is_resolving(),
        };
        self.etcd_clusters.choose(now, &observed);

        let split = self.etcd_clusters.describe_split();
        if split != self.logged_etcd_split {
            if let Some(reason) = &split {
                log::etcd_split(&self.setup.settings.service, reason);
            }
            self.logged_etcd_split = split;
        }
    }
}
