//! What a monitor does when its settings or credentials change, and what it can prove afterwards.

use std::collections::BTreeSet;
use std::time::Instant;

use tracing::info;

use super::etcd_clusters::EtcdClusters;
use super::event_loop::Monitor;
use super::log;
use super::proof::Proof;
use super::proof_decision::{self, BackendFacts, Change, Facts};
use super::relay::Relay;
use super::results::Results;
use super::setup::Setup;
use crate::Address;
use crate::credentials::{FileCondition, LoadedCredentials};
use crate::judge::Standing;

impl Monitor {
    pub(super) fn on_new_credentials(&mut self, loaded: LoadedCredentials, relay: &impl Relay) {
        info!(
            event = "credentials_reloaded",
            service = self.setup.settings.service,
            reason = "their files changed",
            "credentials reloaded"
        );
        // Names, lists and state files all have to be looked at again under another CA.
        if loaded.accepted.ca != self.setup.cluster.ca {
            self.replace_setup(self.setup.with_credentials(loaded), relay);
            return;
        }
        self.setup.transport.set_credentials(loaded.credentials);
        self.setup.credential_files = loaded.accepted;
        self.check_again(Change::Settings, relay);
    }

    pub(super) fn replace_setup(&mut self, setup: Setup, relay: &impl Relay) {
        let previous = std::mem::replace(&mut self.setup, setup);
        let cluster = &self.setup.cluster;
        let is_same_cluster = cluster.continues(&previous.cluster);
        let is_unchanged = is_same_cluster && cluster.configured == previous.cluster.configured;
        let mut members = Vec::new();
        if is_same_cluster {
            members.extend(previous.membership.catalog().members());
        } else {
            if self.setup.settings.discovery.is_some() {
                log::cluster_changed(&self.setup.settings.service, &previous.cluster, cluster);
            }
            self.leave_cluster();
        }
        self.setup.membership.continue_from(&previous.membership, members);
        self.judge.set_policy(Instant::now(), self.setup.settings.policy());
        self.judge.set_probe_settings(self.setup.probe_settings());
        self.setup.start_tasks(&self.pairing);
        self.update_backends(relay);
        self.check_again(if is_unchanged { Change::Settings } else { Change::Cluster }, relay);
    }

    /// Sets aside every backend that is known so far, because the node has left their cluster.
    pub(super) fn leave_cluster(&mut self) {
        self.etcd_clusters = EtcdClusters::new();
        self.seed_filter.on_cluster_change();
        // Without discovery every backend was configured, and one that is removed simply drains.
        if self.setup.settings.discovery.is_some() {
            self.previous_cluster_backends
                .extend(self.judge.standings().iter().map(|known| known.backend));
        }
    }

    /// Withdraws the proof, and probes every backend.
    fn check_again(&mut self, change: Change, relay: &impl Relay) {
        let now = Instant::now();
        let change = self.change.map_or(change, |pending| pending.max(change));
        self.change = Some(change);
        self.report_proof(change.proof(), relay);
        self.results = Results::new(now, self.setup.settings.probe.tests());
        self.judge.on_new_credentials(now);
    }

    /// Returns the backends that must get no new connections, because they belong to another
    /// cluster or may do so.
    pub(super) fn foreign_backends(&mut self) -> BTreeSet<Address> {
        let catalog = self.setup.membership.catalog();
        self.results.retain(|backend| self.judge.knows(backend));
        self.previous_cluster_backends.retain(|&backend| {
            let has_returned = catalog.contains(backend) && self.results.has_passed(backend);
            self.judge.knows(backend) && !has_returned
        });
        let mut foreign: Vec<_> = self.judge.addresses().collect();
        foreign.retain(|&backend| {
            let may_be_foreign = self.previous_cluster_backends.contains(&backend)
                || (self.setup.settings.discovery.is_some() && self.results.has_other_ca(backend));
            (may_be_foreign && !catalog.is_configured(backend))
                || self.etcd_clusters.is_foreign(backend)
        });
        foreign.into_iter().collect()
    }

    pub(super) fn publish_proof(&mut self, standings: &[Standing], relay: &impl Relay) {
        let membership = &self.setup.membership;
        let pings_supervisors = self.setup.probers.pings_supervisors();
        let mut backends = Vec::new();
        for &Standing { backend: address, state, .. } in standings {
            if !membership.catalog().contains(address) {
                continue;
            }
            let results = self.results.of(address);
            backends.push(BackendFacts {
                address,
                state,
                is_taken_out: self.admin_state_of(address).is_some(),
                is_foreign: self.foreign.contains(&address),
                awaits_other_members: self
                    .etcd_clusters
                    .awaits_other_members(address, pings_supervisors),
                has_passed: self.results.has_passed(address),
                last_heartbeat: results.and_then(|results| results.last_heartbeat.as_ref()),
                last_readiness: results.and_then(|results| results.last_readiness.as_ref()),
            });
        }
        let files = self.setup.file_condition();
        let proof = proof_decision::decide(Facts {
            change: self.change,
            files,
            backends,
            is_resolving: membership.is_resolving(),
            unresolved: membership.first_unresolved(),
        });
        // While the files are in trouble, the change has yet to be checked.
        let is_unchecked = matches!(proof, Proof::Unchecked | Proof::ClusterChanged);
        if !is_unchecked && *files == FileCondition::Usable {
            self.change = None;
        }
        self.report_proof(proof, relay);
    }

    fn report_proof(&mut self, proof: Proof, relay: &impl Relay) {
        if self.reported_proof.as_ref() != Some(&proof) {
            relay.set_proof(&proof);
            self.reported_proof = Some(proof);
        }
    }
}
