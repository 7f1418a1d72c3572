//! The monitor's loop: it feeds inputs and requests to the judge, and carries out its decisions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use hawser_net::reaches;
use tokio::sync::mpsc;
use tokio::time::{sleep_until, timeout};

use super::etcd_clusters::EtcdClusters;
use super::first_names;
use super::handle::{MonitorHandle, Request};
use super::input::{INPUTS_MAX, Input};
use super::log;
use super::pairing::Pairing;
use super::proof::Proof;
use super::proof_decision::Change;
use super::relay::Relay;
use super::results::Results;
use super::setup::Setup;
use super::status::{AdminState, BackendHealth, MonitorStatus};
use crate::Address;
use crate::discovery::builtin_lb_file::SeedFilter;
use crate::egress::DialTarget;
use crate::judge::{Action, Hint, Judge, Probe, Standing, State, Test};
use crate::probe::{Answer, ProbeKind};

/// How long the first probes wait for the state file.
const STATE_FILE_TIMEOUT: Duration = Duration::from_secs(2);

/// Finds and probes one service's backends, and tells the [`Relay`] where connections may go.
pub struct Monitor {
    pub(super) setup: Setup,
    pub(super) judge: Judge,
    pub(super) pairing: Pairing,
    handle: MonitorHandle,
    requests: mpsc::Receiver<Request>,
    /// What the relay was last told.
    published: Option<Routing>,
    pub(super) reported_proof: Option<Proof>,
    /// The last change of settings or credentials, until its first probes have been answered.
    pub(super) change: Option<Change>,
    pub(super) results: Results,
    /// The backends of a cluster that the node has left. One returns when the present cluster
    /// lists it and it has passed readiness.
    pub(super) previous_cluster_backends: BTreeSet<Address>,
    /// The backends that get no new connections because they may belong to another cluster.
    pub(super) foreign: BTreeSet<Address>,
    pub(super) etcd_clusters: EtcdClusters,
    pub(super) seed_filter: SeedFilter,
    pub(super) logged_etcd_split: Option<String>,
    started_at: Instant,
    pub(super) last_changes: BTreeMap<Address, StateChange>,
    pub(super) admin_states: BTreeMap<Address, AdminState>,
    pub(super) timed_admin_states: BTreeMap<Address, AdminState>,
    /// The catalog has changed since the judge was given its backends.
    has_new_backends: bool,
    /// Clients have been waiting since the start for a name's first answer.
    awaits_first_names: bool,
}

/// When an input or a request needs the next step.
#[derive(PartialEq)]
enum Urgency {
    Now,
    /// As soon as the judge's pace allows.
    Soon,
}

#[derive(PartialEq)]
struct Routing {
    routes: Vec<(Standing, DialTarget)>,
    is_settling: bool,
}

pub(super) struct StateChange {
    pub(super) at: Instant,
    pub(super) reason: String,
}

impl Monitor {
    /// Makes a monitor, which does nothing until it is [run](Self::run).
    pub fn new(setup: Setup, pairing: Pairing) -> Self {
        let now = Instant::now();
        let mut judge = Judge::new(now, setup.settings.policy(), fastrand::u64(..));
        judge.set_probe_settings(setup.probe_settings());
        let (handle, requests) = MonitorHandle::channel();
        Self {
            results: Results::new(now, setup.settings.probe.tests()),
            setup,
            judge,
            pairing,
            handle,
            requests,
            published: None,
            reported_proof: None,
            change: Some(Change::Settings),
            previous_cluster_backends: BTreeSet::new(),
            foreign: BTreeSet::new(),
            etcd_clusters: EtcdClusters::new(),
            seed_filter: SeedFilter::default(),
            logged_etcd_split: None,
            started_at: now,
            last_changes: BTreeMap::new(),
            admin_states: BTreeMap::new(),
            timed_admin_states: BTreeMap::new(),
            has_new_backends: false,
            awaits_first_names: true,
        }
    }

    /// Returns a handle by which the monitor can be reached while it runs.
    pub fn handle(&self) -> MonitorHandle {
        self.handle.clone()
    }

    /// Has a fallback evicted once a listed server has been ready for this long, and not after a
    /// random 30 to 55 s.
    pub fn set_fallback_timeout(&mut self, timeout: Duration) {
        self.judge.set_fallback_timeout(timeout);
    }

    /// The service's health, for an operator.
    pub fn status(&self) -> MonitorStatus {
        let now = Instant::now();
        let Setup { membership, transport, credential_files, .. } = &self.setup;
        let standings = self.judge.standings().into_iter();
        MonitorStatus {
            backends: standings.map(|standing| self.backend_health(now, standing)).collect(),
            list_age: membership.listed_at().map(|at| now - at),
            certificate_expiry: transport.credentials().expiry,
            clock_ahead: transport.clock_ahead(),
            unresolved: membership.unresolved_names(),
            awaited: credential_files.awaited().map(str::to_owned),
        }
    }

    fn backend_health(&self, now: Instant, standing: Standing) -> BackendHealth {
        let backend = standing.backend;
        let evidence = self.judge.evidence(now, backend);
        let change = self.last_changes.get(&backend);
        let reason = match (change, evidence.last()) {
            (Some(change), _) => change.reason.clone(),
            (None, Some(last)) => format!("{} {}", last.test, last.words),
            (None, None) => String::new(),
        };
        BackendHealth {
            standing,
            reason,
            since: change.map_or(self.started_at, |change| change.at),
            evidence,
            source: self.setup.membership.catalog().source_of(backend),
            word: self.admin_state_of(backend),
        }
    }

    /// The lasting admin state of each backend that has one, even if it is no longer listed.
    pub fn admin_states(&self) -> BTreeMap<Address, AdminState> {
        self.admin_states.clone()
    }

    /// Drains or evicts a backend on an operator's order. `None` clears the admin state.
    pub fn set_admin_state(&mut self, backend: Address, state: Option<AdminState>) {
        log::admin_state(&self.setup.settings.service, backend, state);
        self.timed_admin_states.remove(&backend);
        match state {
            Some(state) => self.admin_states.insert(backend, state),
            None => self.admin_states.remove(&backend),
        };
        if state == Some(AdminState::Evicted) {
            self.judge.force_evict(backend);
        }
    }

    /// Whether the service has listed backends, and an operator has drained or evicted them all.
    pub fn is_all_taken_out(&self) -> bool {
        let backends = self.setup.membership.catalog().backends();
        !backends.is_empty()
            && backends.iter().all(|(backend, _)| self.admin_states.contains_key(backend))
    }

    /// Runs until it is dropped. It must run on a tokio `LocalSet`.
    pub async fn run(mut self, relay: impl Relay) {
        self.setup.start_tasks(&self.pairing);
        // Verdicts that were inherited in an upgrade are put in force without waiting.
        if self.judge.standings().is_empty() {
            let _ = timeout(STATE_FILE_TIMEOUT, self.load_state_file(&relay)).await;
        }
        self.update_backends(&relay);
        loop {
            self.step(&relay);
            self.gather_inputs(&relay).await;
            // The judge gets every answer that has arrived before it decides anything.
            for _ in 0..INPUTS_MAX {
                let Ok(input) = self.setup.inputs.try_recv() else { break };
                self.on_input(input, &relay);
            }
        }
    }

    /// Handles inputs and requests until the next step is due.
    async fn gather_inputs(&mut self, relay: &impl Relay) {
        let mut step_at = self.judge.deadline();
        loop {
            let urgency = tokio::select! {
                biased;
                Some(input) = self.setup.inputs.recv() => self.on_input(input, relay),
                Some(request) = self.requests.recv() => self.on_request(request, relay),
                () = sleep_until(step_at.into()) => Urgency::Now,
            };
            step_at = self.judge.earliest_step();
            if urgency == Urgency::Now || step_at <= Instant::now() {
                return;
            }
            for action in self.judge.take_actions() {
                self.perform(action);
            }
        }
    }

    /// Handles inputs until the state file has been read, so that no probe runs first. A configured
    /// server that is down refuses faster than a disk answers, and the first clients would be reset
    /// because no other backend is known yet.
    async fn load_state_file(&mut self, relay: &impl Relay) {
        let discovery = self.setup.settings.discovery.as_ref();
        let mut is_awaited = discovery.is_some_and(|discovery| discovery.state_file.is_some());
        while is_awaited && let Some(input) = self.setup.inputs.recv().await {
            is_awaited = !matches!(input, Input::Remembered(_));
            self.on_input(input, relay);
        }
    }

    /// Except after a hint, the loop takes its next step without yielding. So a change is in force
    /// by the time that the requester sees the reply.
    fn on_request(&mut self, request: Request, relay: &impl Relay) -> Urgency {
        match request {
            Request::Hint(backend, hint) => {
                self.judge.on_hint(Instant::now(), backend, hint);
                return Urgency::Soon;
            }
            Request::Status(reply) => {
                let _ = reply.send(self.status());
            }
            Request::AdminStates(reply) => {
                let _ = reply.send(self.admin_states());
            }
            Request::SetAdminState(backend, state, reply) => {
                self.set_admin_state(backend, state);
                let _ = reply.send(());
            }
            Request::SetTimedAdminState(backend, state, reply) => {
                self.set_timed_admin_state(backend, state);
                let _ = reply.send(());
            }
            Request::Snapshot(reply) => {
                let _ = reply.send(self.snapshot());
            }
            Request::IsAllTakenOut(reply) => {
                let _ = reply.send(self.is_all_taken_out());
            }
            Request::Rearrange(reply) => {
                self.update_backends(relay);
                let _ = reply.send(());
            }
            Request::Visit(visit) => visit(self),
            Request::Replace(setup) => self.replace_setup(*setup, relay),
        }
        Urgency::Now
    }

    fn on_input(&mut self, input: Input, relay: &impl Relay) -> Urgency {
        let now = Instant::now();
        match input {
            Input::Answer(probe, answer) => {
                let is_alive = probe.test == Test::Heartbeat && answer.latency.is_some();
                if is_alive && relay.wants_connection(probe.backend) {
                    self.setup.probers.open_extra_connection(probe.backend);
                }
                self.on_answer(now, probe, answer);
            }
            Input::Disconnected(backend) => self.judge.on_hint(now, backend, Hint::Disturbance),
            Input::Supervisor { backend, is_up } => {
                self.etcd_clusters.on_supervisor(backend, is_up);
            }
            Input::Resolved { name, result } => {
                self.has_new_backends |= self.setup.membership.on_resolved(name, result);
            }
            // The others come once for the whole service, and not once for each backend.
            _ => {
                self.on_service_input(now, input, relay);
                self.update_backends(relay);
                return Urgency::Now;
            }
        }
        Urgency::Soon
    }

    fn on_service_input(&mut self, now: Instant, input: Input, relay: &impl Relay) {
        let Setup { membership, settings, cluster, credential_files, .. } = &mut self.setup;
        match input {
            Input::Answer(..)
            | Input::Disconnected(_)
            | Input::Supervisor { .. }
            | Input::Resolved { .. } => {}
            Input::NewCredentials(loaded) => self.on_new_credentials(*loaded, relay),
            Input::CredentialFiles(condition) => credential_files.condition = condition,
            Input::Listed { from: Some(from), .. } if self.foreign.contains(&from) => {}
            Input::Listed { from, listing } => {
                let has_changed = membership.on_listed(now, from, listing, &self.judge.standings());
                if has_changed && settings.is_paired_as(ProbeKind::Apiserver) {
                    let servers = membership.catalog().listed().to_vec();
                    self.pairing.set_apiservers(cluster.clone(), servers);
                }
            }
            Input::Remembered(None) => {}
            Input::Remembered(Some(list)) => {
                self.etcd_clusters.set_remembered(list.clone());
                membership.on_remembered(list.servers);
            }
            Input::Seeded(seeds) => {
                if let Some(servers) = self.seed_filter.accept(seeds) {
                    membership.on_seeded(servers, &self.judge.standings());
                }
            }
        }
    }

    fn on_answer(&mut self, now: Instant, probe: Probe, mut answer: Answer) {
        if !self.results.is_current(probe) {
            return;
        }
        if self.setup.settings.probe == ProbeKind::Etcd {
            self.check_etcd_cluster(now, probe, &mut answer);
        }
        log::answer(&self.setup.settings.service, probe, &answer);
        self.results.record(probe, &answer);
        self.judge.on_answer(now, probe, answer.outcome, answer.latency);
    }

    /// Gives the judge the catalog's backends, except those that would loop back to this process.
    pub(super) fn update_backends(&mut self, relay: &impl Relay) {
        self.has_new_backends = false;
        let listeners = relay.listeners();
        let mut backends = self.setup.membership.catalog().backends();
        backends.retain(|&(backend, _)| match backend {
            Address::Ip(backend) => !listeners.iter().any(|&listener| reaches(backend, listener)),
            Address::Name(..) => true,
        });
        self.setup.membership.router().set_observer(relay.connect_observer());
        relay.arrange(&mut backends, self.setup.membership.resolved());
        self.judge.set_backends(Instant::now(), &backends);
    }

    /// Has the judge decide, and carries out what it has decided.
    fn step(&mut self, relay: &impl Relay) {
        if self.has_new_backends {
            self.update_backends(relay);
            if self.awaits_first_names {
                self.judge.await_first_results(Instant::now());
            }
        }
        let is_paired = self.setup.settings.is_paired_as(ProbeKind::Apiserver);
        // `kubectl exec` and `kubectl logs` fail through a server whose supervisor is down, and an
        // etcd member whose supervisor has been stopped is about to be restarted or restored.
        self.judge.set_demoted(|backend| {
            (is_paired && self.pairing.lacks_supervisor(backend))
                || self.etcd_clusters.lacks_supervisor(backend)
        });
        self.judge.set_datastore(self.setup.settings.probe == ProbeKind::Etcd);
        self.update_foreign();
        self.judge.set_admin_disabled(|backend| self.admin_states.contains_key(&backend));
        self.judge.set_last_resort(|backend| self.timed_admin_states.contains_key(&backend));
        let actions = self.judge.step(Instant::now(), |backend| relay.traffic(backend));
        let standings = self.judge.standings();
        // A new state is in force before it is logged, but an eviction is logged before it begins.
        // So the routes are published first without the new evictions, and again after the logging.
        self.publish(&without_new_evictions(&standings, &actions), relay);
        self.update_probers(&standings);
        self.share_standings(&standings);
        let has_evictions = actions.iter().any(|action| matches!(action, Action::Evict { .. }));
        for action in actions {
            self.perform(action);
        }
        if has_evictions {
            self.publish(&standings, relay);
        }
        self.publish_proof(&standings, relay);
    }

    fn update_foreign(&mut self) {
        let is_etcd = self.setup.settings.probe == ProbeKind::Etcd;
        if is_etcd {
            self.choose_etcd_cluster(Instant::now());
        }
        let foreign = self.foreign_backends();
        if is_etcd {
            // A member's state follows the choice of cluster only with its next answer.
            for &backend in foreign.symmetric_difference(&self.foreign) {
                self.judge.probe_now(Instant::now(), backend);
            }
        }
        self.judge.set_foreign(|backend| foreign.contains(&backend));
        self.foreign = foreign;
    }

    fn publish(&mut self, standings: &[Standing], relay: &impl Relay) {
        let membership = &self.setup.membership;
        let routes =
            standings.iter().map(|&standing| (standing, membership.dial_target(standing.backend)));
        let routes: Vec<_> = routes.collect();
        self.awaits_first_names = self.awaits_first_names
            && membership.is_resolving()
            && first_names::are_worth_waiting_for(
                &routes,
                self.judge.is_settling(),
                self.started_at,
                Instant::now(),
            );
        let is_settling = self.judge.is_settling() || self.awaits_first_names;
        let routing = Routing { routes, is_settling };
        if self.published.as_ref() == Some(&routing) {
            return;
        }
        self.last_changes.retain(|&backend, _| self.judge.knows(backend));
        relay.route(&routing.routes, routing.is_settling);
        self.published = Some(routing);
    }

    fn update_probers(&mut self, standings: &[Standing]) {
        let Setup { probers, membership, .. } = &mut self.setup;
        probers.retain(|backend| self.judge.knows(backend));
        for backend in probers.reconcile(standings, membership.catalog()) {
            self.judge.on_probes_dropped(Instant::now(), backend);
        }
    }

    /// Passes the backends' states to the paired service and to discovery.
    fn share_standings(&mut self, standings: &[Standing]) {
        if self.setup.settings.is_paired_as(ProbeKind::Supervisor) {
            self.pairing.set_supervisors(standings);
        }
        self.setup.membership.on_standings(standings);
        // Discovery chooses a server by its state, so it waits for the first probes.
        if !self.judge.is_settling() {
            self.setup.membership.publish_peers(standings, &self.foreign);
        }
    }

    /// An eviction only has to be logged here, because the published routes carry it out.
    fn perform(&mut self, action: Action) {
        // While a credential file is missing, a rejection is expected and has had its warning.
        let is_rejection = matches!(action, Action::OwnTrouble { rejected: true, .. });
        if is_rejection && self.setup.credential_files.awaited().is_some() {
            return;
        }
        log::decision(&self.setup.settings, &action);
        match action {
            Action::Ask(probe) => {
                self.setup.probers.start(probe, self.judge.readiness_scope(probe.backend))
            }
            Action::Changed { backend, to, reason, .. } => {
                if to == State::Down {
                    self.etcd_clusters.on_failure(backend);
                }
                self.last_changes.insert(backend, StateChange { at: Instant::now(), reason });
            }
            Action::Evict { .. } | Action::Hold { .. } | Action::OwnTrouble { .. } => {}
        }
    }
}

/// Returns the standings with the eviction counts that they had before these actions.
fn without_new_evictions(standings: &[Standing], actions: &[Action]) -> Vec<Standing> {
    let mut evicted = BTreeSet::new();
    for action in actions {
        if let Action::Evict { backend, .. } = action {
            evicted.insert(*backend);
        }
    }
    let mut standings = standings.to_vec();
    for standing in &mut standings {
        if evicted.contains(&standing.backend) {
            standing.evictions = standing.evictions.wrapping_sub(1);
        }
    }
    standings
}
