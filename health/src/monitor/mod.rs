//! The edge around the judge: runs its probes, feeds it the answers, and acts on its decisions.

mod probing;
mod reloading;

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep_until;
use tracing::{info, warn};

use self::probing::Probers;
use self::reloading::Reloader;
use crate::discovery::{Catalog, dns};
use crate::egress::{Egress, Way};
use crate::judge::{Action, Hint, Judge, Outcome, Policy, Probe, Standing, State, Traffic};
use crate::transport::{Router, Transport};
use crate::{Address, CredentialError, CredentialFiles, ProbeKind, Target, reaches};

const INPUTS_MAX: usize = 256;

/// One service's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub service: String,
    /// Decides which backend this node prefers.
    pub node_name: String,
    pub backends: Vec<Target>,
    pub probe: ProbeKind,
    pub probe_path: Option<String>,
    pub credentials: CredentialFiles,
    pub egress: Option<Egress>,
    pub failover_after: Duration,
    pub refuse_unready: bool,
}

/// The data plane, as a monitor sees it.
pub trait Relay {
    fn traffic(&self, backend: Address) -> Traffic;

    /// The addresses that this process listens on, which must never be dialled.
    fn listeners(&self) -> Vec<SocketAddr>;

    /// Called when something has changed. While `settling`, clients should wait.
    fn route(&self, routes: &[(Standing, Way)], settling: bool);
}

/// Carries hints to a monitor. When it is busy they are dropped.
#[derive(Clone)]
pub struct Hints(mpsc::Sender<Input>);

impl Hints {
    pub fn send(&self, backend: Address, hint: Hint) {
        let _ = self.0.try_send(Input::Hint(backend, hint));
    }
}

enum Input {
    Answer(Probe, Outcome, Option<Duration>),
    Hint(Address, Hint),
    Resolved(String, Result<Vec<IpAddr>, String>),
    NewCredentials,
}

pub struct Monitor {
    settings: Settings,
    judge: Judge,
    catalog: Catalog,
    router: Rc<Router>,
    probers: Probers,
    reloader: Rc<Reloader>,
    sender: mpsc::Sender<Input>,
    inputs: mpsc::Receiver<Input>,
    published: Option<(Vec<(Standing, Way)>, bool)>,
}

impl Monitor {
    /// Reads the credentials, and touches no network.
    pub fn new(settings: Settings) -> Result<Self, CredentialError> {
        let tls = settings.probe.uses_tls(!settings.credentials.is_empty());
        let (reloader, credentials) = Reloader::new(&settings, tls)?;
        let credentials = RefCell::new(Rc::new(credentials));
        let router = Rc::new(Router::new(settings.egress.clone(), settings.backends.clone()));
        let transport = Rc::new(Transport {
            router: Rc::clone(&router),
            tls,
            shared_name: settings.probe.shared_name(),
            credentials,
        });
        let (sender, inputs) = mpsc::channel(INPUTS_MAX);
        let Settings { failover_after, refuse_unready, .. } = settings;
        let policy = Policy { failover_after, tests: settings.probe.tests(), refuse_unready };
        Ok(Self {
            judge: Judge::new(Instant::now(), policy, fastrand::u64(..)),
            catalog: Catalog::new(settings.node_name.clone(), &settings.backends, |target| {
                router.is_proxied(target)
            }),
            router,
            probers: Probers::new(&settings, transport, sender.clone()),
            reloader: Rc::new(reloader),
            sender,
            inputs,
            published: None,
            settings,
        })
    }

    pub fn hints(&self) -> Hints {
        Hints(self.sender.clone())
    }

    /// Runs until dropped. It must be on a tokio `LocalSet`.
    pub async fn run(mut self, relay: impl Relay) {
        let _helpers = self.spawn_helpers();
        self.list_backends(&relay);
        loop {
            self.step(&relay);
            let first = tokio::select! {
                biased;
                input = self.inputs.recv() => input,
                () = sleep_until(self.judge.deadline().into()) => None,
            };
            // Every answer that has arrived is heard before anything is decided.
            let waiting = std::iter::from_fn(|| self.inputs.try_recv().ok()).take(INPUTS_MAX);
            for input in first.into_iter().chain(waiting).collect::<Vec<_>>() {
                self.take_in(input, &relay);
            }
        }
    }

    fn spawn_helpers(&self) -> JoinSet<()> {
        let mut helpers = JoinSet::new();
        for name in self.router.names() {
            let sender = self.sender.clone();
            helpers.spawn_local(async move {
                let report =
                    async |answer| drop(sender.send(Input::Resolved(name.clone(), answer)).await);
                dns::follow(&name, report).await;
            });
        }
        if !self.settings.credentials.is_empty() {
            helpers.spawn_local(
                Rc::clone(&self.reloader).run(self.probers.transport(), self.sender.clone()),
            );
        }
        helpers
    }

    fn take_in(&mut self, input: Input, relay: &impl Relay) {
        let now = Instant::now();
        match input {
            Input::Answer(probe, outcome, latency) => {
                self.judge.on_answer(now, probe, outcome, latency)
            }
            Input::Hint(backend, hint) => self.judge.on_hint(now, backend, hint),
            Input::Resolved(name, Ok(addresses)) => {
                self.catalog.set_resolved(&name, &addresses);
                self.router.set_resolved(&name, &addresses);
                self.list_backends(relay);
            }
            Input::Resolved(name, Err(reason)) => {
                let service = &self.settings.service;
                warn!(
                    event = "dns_failed",
                    service,
                    name,
                    reason,
                    "cannot resolve {name}: {reason}; its last addresses stay in use"
                );
            }
            Input::NewCredentials => {
                for standing in self.judge.standings() {
                    self.judge.on_hint(now, standing.backend, Hint::Disturbance);
                }
            }
        }
    }

    fn list_backends(&mut self, relay: &impl Relay) {
        let listeners = relay.listeners();
        let mut backends = self.catalog.backends();
        backends.retain(|&(backend, _)| match backend {
            Address::Ip(backend) => !listeners.iter().any(|&listener| reaches(backend, listener)),
            Address::Name(..) => true,
        });
        self.judge.set_backends(Instant::now(), &backends);
    }

    fn step(&mut self, relay: &impl Relay) {
        let actions = self.judge.step(Instant::now(), |backend| relay.traffic(backend));
        let standings = self.judge.standings();
        let way = |backend| self.router.way(backend, self.catalog.name_of(backend).is_some());
        let routes: Vec<_> =
            standings.iter().map(|&standing| (standing, way(standing.backend))).collect();
        let routing = (routes, self.judge.is_settling());
        if self.published.as_ref() != Some(&routing) {
            relay.route(&routing.0, routing.1);
        }
        self.probers.keep(&standings, &self.catalog, |backend| relay.traffic(backend).open > 0);
        self.published = Some(routing);
        actions.into_iter().for_each(|action| self.perform(action));
    }

    fn perform(&mut self, action: Action) {
        let service = &self.settings.service;
        match action {
            Action::Ask(probe) => self.probers.ask(probe),
            Action::Changed { backend, from, to, reason } => {
                let (from, state) = (from.name(), to.name());
                if to >= State::Suspect {
                    warn!(event = "state", service, %backend, from, state, reason, "{backend} is {state}: {reason}");
                } else {
                    info!(event = "state", service, %backend, from, state, reason, "{backend} is {state}: {reason}");
                }
            }
            Action::Evict { backend, connections, reason, .. } => {
                let plural = if connections == 1 { "" } else { "s" };
                warn!(event = "evicted", service, %backend, connections, reason, "{backend} evicted: {reason}; {connections} connection{plural} reset");
            }
            Action::Hold { backend, reason } => {
                warn!(event = "held", service, %backend, reason, "{backend} keeps its connections: {reason}");
            }
            // The missing file has had its warning.
            Action::OwnTrouble { rejected: true, .. } if self.reloader.is_waiting() => {}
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
