//! Keeps a monitor of etcd members to one cluster, by what `etcd_clusters` has chosen.

use std::time::Instant;

use super::event_loop::Monitor;
use super::log;
use crate::judge::{Hint, Outcome, Probe, Test};
use crate::probe::Answer;

impl Monitor {
    /// Records an answer to readiness. A member of another cluster fails, so that the judge moves
    /// its connections under the usual rules.
    pub(super) fn check_etcd_cluster(&mut self, now: Instant, probe: Probe, answer: &mut Answer) {
        if probe.test != Test::Readiness || answer.outcome == Outcome::Throttled {
            return;
        }
        let Some(view) = answer.etcd.take() else {
            self.etcd_clusters.on_failure(probe.backend);
            return;
        };
        self.etcd_clusters.on_pass(now, probe.backend, probe.asked_at, view);
        self.choose_etcd_cluster();
        if let Some(reason) = self.etcd_clusters.why_foreign(probe.backend) {
            answer.outcome = Outcome::Unfit(reason);
        }
        for backend in self.etcd_clusters.lists_in_doubt() {
            self.judge.on_hint(now, backend, Hint::Disturbance);
        }
    }

    pub(super) fn choose_etcd_cluster(&mut self) {
        let standings = self.judge.standings();
        let clusters = &mut self.etcd_clusters;
        clusters.retain(|backend| standings.iter().any(|standing| standing.backend == backend));
        let catalog = self.setup.membership.catalog();
        clusters.choose(|backend| catalog.is_configured(backend));

        let split = clusters.describe_split();
        if split != self.logged_etcd_split {
            if let Some(reason) = &split {
                log::etcd_split(&self.setup.settings.service, reason);
            }
            self.logged_etcd_split = split;
        }
    }
}
