//! The monitor's loop: it feeds inputs and requests to the judge, and carries out its decisions.

use std::collections::BTreeMap;
use std::time::Instant;

use hawser_net::reaches;
use tokio::sync::mpsc;
use tokio::time::sleep_until;

use super::handle::{MonitorHandle, Request};
use super::input::{INPUTS_MAX, Input};
use super::log;
use super::pairing::Pairing;
use super::proof::Proof;
use super::relay::Relay;
use super::setup::Setup;
use super::snapshot::{HealthSnapshot, Verdict};
use super::status::{AdminState, BackendHealth, MonitorStatus};
use crate::Address;
use crate::egress::DialTarget;
use crate::judge::{Action, Hint, Judge, Role, Standing, State};
use crate::probe::ProbeKind;

/// Finds and probes one service's backends, and tells the [`Relay`] where connections may go.
pub struct Monitor {
    setup: Setup,
    judge: Judge,
    pairing: Pairing,
    handle: MonitorHandle,
    requests: mpsc::Receiver<Request>,
    /// What the relay was last told.
    published: Option<Routing>,
    started_at: Instant,
    last_changes: BTreeMap<Address, StateChange>,
    admin_states: BTreeMap<Address, AdminState>,
}

#[derive(PartialEq)]
struct Routing {
    routes: Vec<(Standing, DialTarget)>,
    is_settling: bool,
}

struct StateChange {
    at: Instant,
    reason: String,
}

impl Monitor {
    /// Makes a monitor, which does nothing until it is [run](Self::run).
    pub fn new(setup: Setup, pairing: Pairing) -> Self {
        let now = Instant::now();
        let judge = Judge::new(now, setup.settings.policy(), fastrand::u64(..));
        let (handle, requests) = MonitorHandle::channel();
        Self {
            setup,
            judge,
            pairing,
            handle,
            requests,
            published: None,
            started_at: now,
            last_changes: BTreeMap::new(),
            admin_states: BTreeMap::new(),
        }
    }

    /// Returns a handle by which the monitor can be reached while it runs.
    pub fn handle(&self) -> MonitorHandle {
        self.handle.clone()
    }

    /// Takes over the state of the previous process in an upgrade. Call it before [`Self::run`].
    pub fn inherit(
        &mut self,
        admin_states: BTreeMap<Address, AdminState>,
        snapshot: HealthSnapshot,
    ) {
        let now = Instant::now();
        self.admin_states = admin_states;
        self.setup.membership.restore(snapshot.resolved, snapshot.members);
        // The judge is first given every inherited backend, so that it knows, and drains, one that
        // is no longer listed.
        let inherited: Vec<_> =
            snapshot.verdicts.iter().map(|verdict| (verdict.backend, Role::Member)).collect();
        self.judge.set_backends(now, &inherited);
        let listed = self.setup.membership.catalog().backends();
        self.judge.set_backends(now, &listed);
        for verdict in snapshot.verdicts {
            let state = verdict.state();
            let Verdict { backend, reason, age, latency, .. } = verdict;
            let since = now.checked_sub(age).unwrap_or(now);
            // The drain of an unlisted backend starts again. Otherwise the judge could forget the
            // backend before its connections have been handed over.
            let is_listed = listed.iter().any(|&(address, _)| address == backend);
            let judged_at = if is_listed { since } else { now };
            self.judge.restore_state(now, backend, state, judged_at, &reason, latency);
            self.last_changes.insert(backend, StateChange { at: since, reason });
        }
    }

    /// The state to hand over in an upgrade.
    pub fn snapshot(&self) -> HealthSnapshot {
        HealthSnapshot {
            verdicts: self.status().backends.into_iter().map(Verdict::new).collect(),
            members: self.setup.membership.catalog().members().collect(),
            resolved: self.setup.membership.resolved_names(),
        }
    }

    /// The service's health, for an operator.
    pub fn status(&self) -> MonitorStatus {
        let now = Instant::now();
        let Setup { membership, transport, credential_watch, .. } = &self.setup;
        let standings = self.judge.standings().into_iter();
        MonitorStatus {
            backends: standings.map(|standing| self.backend_health(now, standing)).collect(),
            list_age: membership.listed_at().map(|at| now - at),
            certificate_expiry: transport.credentials().expiry,
            clock_ahead: transport.clock_ahead(),
            unresolved: membership.unresolved_names(),
            awaited: credential_watch.awaited(),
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
            word: self.admin_states.get(&backend).copied(),
        }
    }

    /// The admin state of each backend that has one, even if it is no longer listed.
    pub fn admin_states(&self) -> BTreeMap<Address, AdminState> {
        self.admin_states.clone()
    }

    /// Drains or evicts a backend on an operator's order. `None` clears the admin state.
    pub fn set_admin_state(&mut self, backend: Address, state: Option<AdminState>) {
        log::admin_state(&self.setup.settings.service, backend, state);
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
        self.update_backends(&relay);
        loop {
            self.step(&relay);
            tokio::select! {
                biased;
                Some(input) = self.setup.inputs.recv() => self.on_input(input, &relay),
                Some(request) = self.requests.recv() => self.on_request(request, &relay),
                () = sleep_until(self.judge.deadline().into()) => {}
            }
            // The judge gets every answer that has arrived before it decides anything.
            for _ in 0..INPUTS_MAX {
                let Ok(input) = self.setup.inputs.try_recv() else { break };
                self.on_input(input, &relay);
            }
        }
    }

    /// The loop takes its next step without yielding, so a change is in force by the time that the
    /// requester sees the reply.
    fn on_request(&mut self, request: Request, relay: &impl Relay) {
        match request {
            Request::Hint(backend, hint) => self.judge.on_hint(Instant::now(), backend, hint),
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
            Request::Snapshot(reply) => {
                let _ = reply.send(self.snapshot());
            }
            Request::IsAllTakenOut(reply) => {
                let _ = reply.send(self.is_all_taken_out());
            }
            Request::Visit(visit) => visit(self),
            Request::Replace(setup) => self.replace_setup(*setup, relay),
        }
    }

    fn replace_setup(&mut self, setup: Setup, relay: &impl Relay) {
        let previous = std::mem::replace(&mut self.setup, setup);
        let mut members = Vec::new();
        if previous.settings.is_same_cluster(&self.setup.settings) {
            members.extend(previous.membership.catalog().members());
        }
        self.setup.membership.continue_from(&previous.membership, members);
        let now = Instant::now();
        self.judge.set_policy(now, self.setup.settings.policy());
        for standing in self.judge.standings() {
            self.judge.on_probes_dropped(now, standing.backend);
        }
        self.setup.start_tasks(&self.pairing);
        self.update_backends(relay);
    }

    fn on_input(&mut self, input: Input, relay: &impl Relay) {
        let now = Instant::now();
        let Setup { membership, settings, .. } = &mut self.setup;
        match input {
            // These two are frequent, and cannot change which backends there are.
            Input::Answer(probe, answer) => {
                self.judge.on_answer(now, probe, answer.outcome, answer.latency);
                return;
            }
            Input::Disconnected(backend) => {
                self.judge.on_hint(now, backend, Hint::Disturbance);
                return;
            }
            Input::NewCredentials => {
                for standing in self.judge.standings() {
                    self.judge.on_hint(now, standing.backend, Hint::Disturbance);
                }
            }
            Input::Resolved { name, result } => membership.on_resolved(name, result),
            Input::Listed { from, listing } => {
                let has_changed = membership.on_listed(now, from, listing, &self.judge.standings());
                if has_changed && settings.is_paired_as(ProbeKind::Apiserver) {
                    self.pairing.set_apiservers(membership.catalog().listed().to_vec());
                }
            }
            Input::Remembered(servers) => membership.on_remembered(servers),
            Input::Seeded(servers) => membership.on_seeded(servers, &self.judge.standings()),
        }
        self.update_backends(relay);
    }

    /// Gives the judge the catalog's backends, except those that would loop back to this process.
    fn update_backends(&mut self, relay: &impl Relay) {
        let listeners = relay.listeners();
        let mut backends = self.setup.membership.catalog().backends();
        backends.retain(|&(backend, _)| match backend {
            Address::Ip(backend) => !listeners.iter().any(|&listener| reaches(backend, listener)),
            Address::Name(..) => true,
        });
        self.judge.set_backends(Instant::now(), &backends);
    }

    /// Has the judge decide, and carries out what it has decided.
    fn step(&mut self, relay: &impl Relay) {
        if self.setup.settings.is_paired_as(ProbeKind::Apiserver) {
            // `kubectl exec` and `kubectl logs` fail through a server whose supervisor is down.
            self.judge.set_demoted(|backend| self.pairing.lacks_supervisor(backend));
        }
        self.judge.set_admin_disabled(|backend| self.admin_states.contains_key(&backend));
        let actions = self.judge.step(Instant::now(), |backend| relay.traffic(backend));
        let standings = self.judge.standings();
        // A new state is in force before it is logged, but an eviction is logged before it begins.
        // So the routes are published first without the new evictions, and again after the logging.
        self.publish(&without_new_evictions(&standings, &actions), relay);
        self.update_probers(&standings, relay);
        self.share_standings(&standings);
        if actions.is_empty() {
            return;
        }
        for action in actions {
            self.perform(action);
        }
        self.publish(&standings, relay);
    }

    fn publish(&mut self, standings: &[Standing], relay: &impl Relay) {
        let membership = &self.setup.membership;
        let routes =
            standings.iter().map(|&standing| (standing, membership.dial_target(standing.backend)));
        let routing = Routing { routes: routes.collect(), is_settling: self.judge.is_settling() };
        if self.published.as_ref() == Some(&routing) {
            return;
        }
        self.last_changes
            .retain(|&backend, _| standings.iter().any(|standing| standing.backend == backend));
        relay.route(&routing.routes, routing.is_settling);
        let is_ready = standings.iter().any(|standing| standing.state == State::Ready);
        relay.set_proof(&if is_ready { Proof::Ready } else { Proof::Unreachable(String::new()) });
        self.published = Some(routing);
    }

    fn update_probers(&mut self, standings: &[Standing], relay: &impl Relay) {
        let Setup { probers, membership, .. } = &mut self.setup;
        let is_in_use = |backend| relay.traffic(backend).open > 0;
        for backend in probers.reconcile(standings, membership.catalog(), is_in_use) {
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
            self.setup.membership.publish_peers(standings);
        }
    }

    /// An eviction only has to be logged here, because the published routes carry it out.
    fn perform(&mut self, action: Action) {
        // While a credential file is missing, a rejection is expected and has had its warning.
        let is_rejection = matches!(action, Action::OwnTrouble { rejected: true, .. });
        if is_rejection && self.setup.credential_watch.is_waiting() {
            return;
        }
        log::decision(&self.setup.settings, &action);
        match action {
            Action::Ask(probe) => self.setup.probers.start(probe),
            Action::Changed { backend, reason, .. } => {
                self.last_changes.insert(backend, StateChange { at: Instant::now(), reason });
            }
            Action::Evict { .. } | Action::Hold { .. } | Action::OwnTrouble { .. } => {}
        }
    }
}

/// Returns the standings with the eviction counts that they had before these actions.
fn without_new_evictions(standings: &[Standing], actions: &[Action]) -> Vec<Standing> {
    let mut standings = standings.to_vec();
    for standing in &mut standings {
        let is_newly_evicted = actions.iter().any(
            |action| matches!(action, Action::Evict { backend, .. } if *backend == standing.backend),
        );
        if is_newly_evicted {
            standing.evictions = standing.evictions.wrapping_sub(1);
        }
    }
    standings
}
