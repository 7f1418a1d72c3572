//! Everything of a monitor's that follows from its settings, and so is replaced with them.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::probing::Probers;
use super::reloading::Reloader;
use super::{INPUTS_MAX, Pairing};
use crate::discovery::{Catalog, Informant, Lister, Listing, dns, store, upstream};
use crate::egress::Egress;
use crate::judge::{Outcome, Policy, Probe};
use crate::transport::{Router, Transport};
use crate::{Address, CredentialError, CredentialFiles, Discovery, ProbeKind, Target};

/// One service's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub service: String,
    /// Decides which backend this node prefers.
    pub node_name: String,
    pub backends: Vec<Target>,
    pub discovery: Option<Discovery>,
    pub probe: ProbeKind,
    pub probe_path: Option<String>,
    pub credentials: CredentialFiles,
    pub egress: Option<Egress>,
    pub failover_after: Duration,
    pub refuse_unready: bool,
    /// Nothing is relayed, so the log says what would have been done.
    pub observe: bool,
}

/// From a setup's tasks to the monitor.
pub(super) enum Input {
    Answer(Probe, Outcome, Option<Duration>),
    LinkLost(Address),
    NewCredentials,
    Resolved(String, Result<Vec<IpAddr>, String>),
    Listed(Option<Address>, Listing),
    Remembered(Vec<SocketAddr>),
    Seeded(Vec<SocketAddr>),
}

/// Settings whose credentials have been read. Nothing touches the network until a monitor runs it.
pub struct Setup {
    pub(super) settings: Settings,
    pub(super) catalog: Catalog,
    pub(super) transport: Rc<Transport>,
    pub(super) probers: Probers,
    pub(super) reloader: Rc<Reloader>,
    pub(super) informants: watch::Sender<Vec<Informant>>,
    pub(super) lists: watch::Sender<Vec<SocketAddr>>,
    pub(super) inputs: mpsc::Receiver<Input>,
    sender: mpsc::Sender<Input>,
    tasks: JoinSet<()>,
}

impl Setup {
    pub fn new(settings: Settings) -> Result<Self, CredentialError> {
        let tls = settings.probe.uses_tls(!settings.credentials.is_empty());
        let (reloader, credentials) = Reloader::new(&settings, tls)?;
        let router = Rc::new(Router::new(settings.egress.clone(), settings.backends.clone()));
        let catalog = Catalog::new(settings.node_name.clone(), &settings.backends, |target| {
            router.is_proxied(target)
        });
        let credentials = RefCell::new(Rc::new(credentials));
        let transport = Rc::new(Transport {
            router,
            tls,
            clock_ahead: Cell::default(),
            shared_name: settings.probe.shared_name(),
            credentials,
        });
        let (sender, inputs) = mpsc::channel(INPUTS_MAX);
        Ok(Self {
            probers: Probers::new(&settings, Rc::clone(&transport), sender.clone()),
            settings,
            catalog,
            transport,
            reloader: Rc::new(reloader),
            informants: watch::Sender::default(),
            lists: watch::Sender::default(),
            inputs,
            sender,
            tasks: JoinSet::new(),
        })
    }

    pub(super) fn policy(&self) -> Policy {
        let Settings { failover_after, refuse_unready, probe, .. } = self.settings;
        Policy { failover_after, tests: probe.tests(), refuse_unready }
    }

    /// Whether this is the `kind` of a node's pair of services.
    pub(super) fn is_paired(&self, kind: ProbeKind) -> bool {
        self.settings.probe == kind
            && self.settings.discovery.as_ref().is_some_and(|discovery| discovery.paired)
    }

    pub(super) fn start(&mut self, pairing: &Pairing) {
        for name in self.transport.router.names() {
            let report = self.reporter({
                let name = name.clone();
                move |answer| Input::Resolved(name.clone(), answer)
            });
            self.tasks.spawn_local(async move { dns::follow(&name, report).await });
        }
        if !self.settings.credentials.is_empty() {
            self.tasks.spawn_local(
                Rc::clone(&self.reloader).run(Rc::clone(&self.transport), self.sender.clone()),
            );
        }
        if let Some(discovery) = self.settings.discovery.clone() {
            self.start_discovery(discovery, pairing);
        }
    }

    fn start_discovery(&mut self, discovery: Discovery, pairing: &Pairing) {
        let Settings { service, backends, probe, .. } = self.settings.clone();
        if let Some(path) = discovery.state_file.clone() {
            let report = self.reporter(Input::Remembered);
            // An observer reads the file, and has nothing to write to it.
            let lists = if self.settings.observe {
                watch::channel(Vec::new()).1
            } else {
                self.lists.subscribe()
            };
            self.tasks.spawn_local(store::keep(service, path, backends.clone(), lists, report));
        }
        if let Some(path) = discovery.upstream_file.clone() {
            self.tasks.spawn_local(upstream::follow(
                path,
                backends.clone(),
                self.reporter(Input::Seeded),
            ));
        }
        // Servers list their API port, and a supervisor is on the same host.
        let supervisor_port = discovery.supervisor_port.or(backends.first().map(Target::port));
        let own_port = supervisor_port.filter(|_| probe == ProbeKind::Supervisor);
        let report = self.reporter(move |(from, mut listing): (Option<Address>, Listing)| {
            listing
                .servers
                .iter_mut()
                .for_each(|server| server.set_port(own_port.unwrap_or(server.port())));
            Input::Listed(from, listing)
        });
        if self.is_paired(ProbeKind::Supervisor) {
            let mut lists = pairing.apiservers.subscribe();
            lists.mark_changed();
            self.tasks.spawn_local(async move {
                while lists.changed().await.is_ok() {
                    let servers = lists.borrow_and_update().clone();
                    report((None, Listing { servers, ..Listing::default() })).await;
                }
            });
        } else {
            let deliver = async move |from, listing| report((Some(from), listing)).await;
            let (transport, informants) = (Rc::clone(&self.transport), self.informants.subscribe());
            self.tasks.spawn_local(
                Lister::new(&self.settings, discovery, transport, informants, deliver).run(),
            );
        }
    }

    fn reporter<T, F: Fn(T) -> Input>(&self, input: F) -> impl AsyncFn(T) + use<T, F> {
        let sender = self.sender.clone();
        async move |news| drop(sender.send(input(news)).await)
    }
}
