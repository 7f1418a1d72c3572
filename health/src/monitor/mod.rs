//! The edge around the judge: runs its probes, feeds it the answers, and acts on its decisions.

mod account;
mod probing;
mod reloading;
mod setup;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Instant;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep_until;
use tracing::{info, warn};

use self::account::Change;
pub use self::account::{AdminState, BackendHealth, HealthSnapshot, MonitorStatus};
use self::setup::Input;
pub use self::setup::{Settings, Setup};
use crate::discovery::{Informant, Listing, RESOLVED_MAX, reaches};
use crate::egress::DialTarget;
use crate::judge::{Action, Hint, Judge, Standing, State, Traffic};
use crate::{Address, ProbeKind};

const INPUTS_MAX: usize = 256;

/// The data plane, as a monitor sees it.
pub trait Relay {
    fn traffic(&self, backend: Address) -> Traffic;

    /// The addresses that this process listens on, which must never be dialled.
    fn listeners(&self) -> Vec<SocketAddr>;

    /// Called when something has changed. While `settling`, clients should wait.
    fn route(&self, routes: &[(Standing, DialTarget)], settling: bool);
}

/// What a node's API and supervisor services tell each other.
#[derive(Clone, Default)]
pub struct Pairing {
    apiservers: watch::Sender<Vec<SocketAddr>>,
    hosts_without_supervisor: Rc<RefCell<Vec<String>>>,
}

/// Reaches a running monitor.
#[derive(Clone)]
pub struct MonitorHandle(mpsc::Sender<Request>);

enum Request {
    Hint(Address, Hint),
    Replace(Box<Setup>),
    Status(oneshot::Sender<MonitorStatus>),
    AdminStates(oneshot::Sender<BTreeMap<Address, AdminState>>),
    SetAdminState(Address, Option<AdminState>, oneshot::Sender<()>),
    Snapshot(oneshot::Sender<HealthSnapshot>),
    IsAllTakenOut(oneshot::Sender<bool>),
    /// Only the deprecated [`MonitorHandle::visit`] sends this.
    Visit(Box<dyn FnOnce(&mut Monitor)>),
}

impl MonitorHandle {
    /// Dropped if the monitor is busy.
    pub fn hint(&self, backend: Address, hint: Hint) {
        let _ = self.0.try_send(Request::Hint(backend, hint));
    }

    /// Returns `None` if the monitor has ended, as the other requests do.
    pub async fn status(&self) -> Option<MonitorStatus> {
        self.request(Request::Status).await
    }

    /// The admin state of each backend that has one, also if it is no longer listed.
    pub async fn admin_states(&self) -> Option<BTreeMap<Address, AdminState>> {
        self.request(Request::AdminStates).await
    }

    /// `None` clears the admin state. When this returns, the change is in force.
    pub async fn set_admin_state(&self, backend: Address, state: Option<AdminState>) -> Option<()> {
        self.request(|reply| Request::SetAdminState(backend, state, reply)).await
    }

    pub async fn snapshot(&self) -> Option<HealthSnapshot> {
        self.request(Request::Snapshot).await
    }

    /// Whether the service has listed backends, and an operator has drained or evicted them all.
    pub async fn is_all_taken_out(&self) -> Option<bool> {
        self.request(Request::IsAllTakenOut).await
    }

    async fn request<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Option<T> {
        let (reply, replied) = oneshot::channel();
        self.0.send(request(reply)).await.ok()?;
        replied.await.ok()
    }

    /// When this returns, whatever the visit changed is in force. Nothing if the monitor has ended.
    #[deprecated(note = "use the typed requests, such as `status`")]
    pub async fn visit<T: 'static>(
        &self,
        visit: impl FnOnce(&mut Monitor) -> T + 'static,
    ) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        let _ = self
            .0
            .send(Request::Visit(Box::new(|monitor| drop(answer.send(visit(monitor))))))
            .await;
        answered.await.ok()
    }

    /// Backends that stay keep their verdicts and connections. The others drain.
    pub async fn replace(&self, setup: Setup) {
        let _ = self.0.send(Request::Replace(Box::new(setup))).await;
    }
}

pub struct Monitor {
    setup: Setup,
    judge: Judge,
    pairing: Pairing,
    handle: MonitorHandle,
    requests: mpsc::Receiver<Request>,
    published: Option<(Vec<(Standing, DialTarget)>, bool)>,
    started_at: Instant,
    changes: BTreeMap<Address, Change>,
    words: BTreeMap<Address, AdminState>,
    /// The last answer for each name.
    resolved: BTreeMap<String, Vec<IpAddr>>,
    listed_at: Option<Instant>,
}

impl Monitor {
    pub fn new(setup: Setup, pairing: Pairing) -> Self {
        let judge = Judge::new(Instant::now(), setup.policy(), fastrand::u64(..));
        let (sender, requests) = mpsc::channel(INPUTS_MAX);
        Self {
            setup,
            judge,
            pairing,
            handle: MonitorHandle(sender),
            requests,
            published: None,
            started_at: Instant::now(),
            changes: BTreeMap::new(),
            words: BTreeMap::new(),
            resolved: BTreeMap::new(),
            listed_at: None,
        }
    }

    pub fn handle(&self) -> MonitorHandle {
        self.handle.clone()
    }

    /// Whether it has backends that are to stay, and an operator has taken them all out.
    pub fn is_all_withheld(&self) -> bool {
        let backends = self.setup.catalog.backends();
        !backends.is_empty() && backends.iter().all(|(backend, _)| self.words.contains_key(backend))
    }

    /// Runs until dropped. It must be on a tokio `LocalSet`.
    pub async fn run(mut self, relay: impl Relay) {
        self.setup.start(&self.pairing);
        self.list_backends(&relay);
        loop {
            self.step(&relay);
            tokio::select! {
                biased;
                Some(input) = self.setup.inputs.recv() => self.take_in(input, &relay),
                Some(request) = self.requests.recv() => self.grant(request, &relay),
                () = sleep_until(self.judge.deadline().into()) => {}
            }
            // Every answer that has arrived is heard before anything is decided.
            for _ in 0..INPUTS_MAX {
                let Ok(input) = self.setup.inputs.try_recv() else { break };
                self.take_in(input, &relay);
            }
        }
    }

    fn grant(&mut self, request: Request, relay: &impl Relay) {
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
                let _ = reply.send(self.is_all_withheld());
            }
            Request::Visit(visit) => visit(self),
            Request::Replace(setup) => {
                let old = std::mem::replace(&mut self.setup, *setup);
                // As for the state file, one server in common makes it the same cluster.
                let is_same_cluster = old.settings.backends == self.setup.settings.backends
                    || old
                        .settings
                        .backends
                        .iter()
                        .any(|target| self.setup.settings.backends.contains(target));
                self.recall(old.catalog.members().filter(|_| is_same_cluster).collect());
                let now = Instant::now();
                self.judge.set_policy(now, self.setup.policy());
                for standing in self.judge.standings() {
                    self.judge.on_probes_dropped(now, standing.backend);
                }
                self.setup.start(&self.pairing);
                self.list_backends(relay);
            }
        }
    }

    fn take_in(&mut self, input: Input, relay: &impl Relay) {
        let now = Instant::now();
        match input {
            Input::Answer(probe, outcome, latency) => {
                return self.judge.on_answer(now, probe, outcome, latency);
            }
            Input::LinkLost(backend) => return self.judge.on_hint(now, backend, Hint::Disturbance),
            Input::NewCredentials => {
                for standing in self.judge.standings() {
                    self.judge.on_hint(now, standing.backend, Hint::Disturbance);
                }
            }
            Input::Resolved(name, Ok(addresses)) => {
                let left_out = self.setup.catalog.set_resolved(&name, &addresses);
                if left_out > 0 && self.resolved.get(&name).map(Vec::len) != Some(addresses.len()) {
                    let service = &self.setup.settings.service;
                    let reason = format!(
                        "a service's backends may resolve to at most {RESOLVED_MAX} addresses"
                    );
                    warn!(
                        event = "dns_failed",
                        service,
                        name,
                        reason,
                        "{left_out} addresses of {name} are not used: {reason}"
                    );
                }
                self.setup.transport.router.set_resolved(&name, &addresses);
                self.resolved.insert(name, addresses);
            }
            Input::Resolved(name, Err(reason)) => {
                let service = &self.setup.settings.service;
                warn!(
                    event = "dns_failed",
                    service,
                    name,
                    reason,
                    "cannot resolve {name}: {reason}; its last addresses stay in use"
                );
            }
            Input::Listed(from, listing) => self.take_list(from, listing),
            Input::Remembered(servers) => self.setup.catalog.set_remembered(servers),
            Input::Seeded(servers) => {
                self.setup.catalog.set_seeds(servers, &self.judge.standings())
            }
        }
        self.list_backends(relay);
    }

    fn take_list(&mut self, from: Option<Address>, listing: Listing) {
        let Setup { catalog, lists, settings, .. } = &mut self.setup;
        if !catalog.offer(from, listing, &self.judge.standings()) {
            return;
        }
        self.listed_at = Some(Instant::now());
        if !update(lists, catalog.listed().to_vec()) {
            return;
        }
        let servers =
            catalog.listed().iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
        info!(
            event = "discovered",
            service = settings.service,
            servers,
            "the servers are {servers}"
        );
        if self.setup.is_paired(ProbeKind::Apiserver) {
            update(&self.pairing.apiservers, self.setup.catalog.listed().to_vec());
        }
    }

    fn list_backends(&mut self, relay: &impl Relay) {
        let listeners = relay.listeners();
        let mut backends = self.setup.catalog.backends();
        backends.retain(|&(backend, _)| match backend {
            Address::Ip(backend) => !listeners.iter().any(|&listener| reaches(backend, listener)),
            Address::Name(..) => true,
        });
        self.judge.set_backends(Instant::now(), &backends);
    }

    fn step(&mut self, relay: &impl Relay) {
        if self.setup.is_paired(ProbeKind::Apiserver) {
            // `kubectl exec` and `logs` through such a server do not work.
            let hosts = self.pairing.hosts_without_supervisor.borrow();
            self.judge
                .set_handicapped(|backend| !hosts.is_empty() && hosts.contains(&backend.host()));
        }
        self.judge.set_withheld(|backend| self.words.contains_key(&backend));
        let actions = self.judge.step(Instant::now(), |backend| relay.traffic(backend));
        let standings = self.judge.standings();
        // A logged state is already in force, and an eviction is logged before it begins.
        if actions.iter().any(|action| matches!(action, Action::Evict { .. })) {
            let not_yet_evicted = |&standing: &Standing| {
                let is_new = |action: &Action| matches!(action, Action::Evict { backend, .. } if *backend == standing.backend);
                Standing {
                    evictions: standing.evictions.wrapping_sub(actions.iter().any(is_new).into()),
                    ..standing
                }
            };
            self.publish(&standings.iter().map(not_yet_evicted).collect::<Vec<_>>(), relay);
        } else {
            self.publish(&standings, relay);
        }
        let in_use = |backend| relay.traffic(backend).open > 0;
        for backend in self.setup.probers.keep(&standings, &self.setup.catalog, in_use) {
            self.judge.on_probes_dropped(Instant::now(), backend);
        }
        self.inform_discovery(&standings);
        if !actions.is_empty() {
            actions.into_iter().for_each(|action| self.perform(action));
            self.publish(&standings, relay);
        }
    }

    fn publish(&mut self, standings: &[Standing], relay: &impl Relay) {
        let Setup { catalog, transport, .. } = &self.setup;
        let way = |backend| transport.router.way(backend, catalog.name_of(backend).is_some());
        let routes =
            standings.iter().map(|&standing| (standing, way(standing.backend))).collect::<Vec<_>>();
        let routing = (routes, self.judge.is_settling());
        if self.published.as_ref() != Some(&routing) {
            self.changes
                .retain(|&backend, _| standings.iter().any(|standing| standing.backend == backend));
            relay.route(&routing.0, routing.1);
            self.published = Some(routing);
        }
    }

    fn inform_discovery(&mut self, standings: &[Standing]) {
        if self.setup.is_paired(ProbeKind::Supervisor) {
            let down = standings.iter().filter(|standing| standing.state >= State::NotReady);
            self.pairing
                .hosts_without_supervisor
                .replace(down.map(|standing| standing.backend.host()).collect());
        }
        let Setup { catalog, informants, .. } = &mut self.setup;
        catalog.note_standings(standings);
        let informant = |&Standing { backend: address, state, .. }| Informant {
            address,
            name: catalog.name_of(address),
            state,
            is_member: catalog.is_member(address),
        };
        // The first verdicts say whom to ask.
        if !self.judge.is_settling() {
            update(informants, standings.iter().map(informant).collect());
        }
    }

    fn perform(&mut self, action: Action) {
        let service = &self.setup.settings.service;
        match action {
            Action::Ask(probe) => self.setup.probers.ask(probe),
            Action::Changed { backend, from, to, reason } => {
                let (from, state) = (from.name(), to.name());
                if to >= State::Suspect {
                    warn!(event = "state", service, %backend, from, state, reason, "{backend} is {state}: {reason}");
                } else {
                    info!(event = "state", service, %backend, from, state, reason, "{backend} is {state}: {reason}");
                }
                self.changes.insert(backend, Change { at: Instant::now(), reason });
            }
            Action::Evict { backend, reason, .. } if self.setup.settings.observe => {
                warn!(event = "would_evict", service, %backend, reason, "{backend} would be evicted: {reason}");
            }
            Action::Evict { backend, connections, reason, .. } => {
                let plural = if connections == 1 { "" } else { "s" };
                warn!(event = "evicted", service, %backend, connections, reason, "{backend} evicted: {reason}; {connections} connection{plural} reset");
            }
            Action::Hold { backend, reason } => {
                warn!(event = "held", service, %backend, reason, "{backend} keeps its connections: {reason}");
            }
            // The missing file has had its warning.
            Action::OwnTrouble { rejected: true, .. } if self.setup.reloader.is_waiting() => {}
            Action::OwnTrouble { rejected: false, reason } => {
                warn!(
                    event = "cannot_probe",
                    service, reason, "cannot probe, which is no backend's fault: {reason}"
                );
            }
            Action::OwnTrouble { reason, .. } => {
                warn!(
                    event = "credentials",
                    service,
                    reason,
                    "cannot tell which backends are ready, so only heartbeats count: {reason}"
                );
            }
        }
    }
}

/// Returns whether that was a change.
fn update<T: PartialEq>(channel: &watch::Sender<T>, new: T) -> bool {
    channel.send_if_modified(|value| {
        let is_changed = *value != new;
        *value = new;
        is_changed
    })
}
