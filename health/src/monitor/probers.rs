//! The tasks that run a service's probes.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use super::input::Input;
use super::settings::Settings;
use crate::Address;
use crate::discovery::Catalog;
use crate::judge::{Probe, ReadinessScope, Standing};
use crate::probe::{ProbeKind, Prober, watch_supervisor};
use crate::transport::{Endpoint, Transport};

/// A late answer still shows that the backend is alive, so this is far longer than an eviction takes.
const PROBE_TIMEOUT: Duration = Duration::from_secs(15);
/// With this many probes out to one backend, a new one aborts the oldest.
const IN_FLIGHT_MAX: usize = 12;

/// A prober for each backend. Dropping this aborts every probe.
pub(super) struct Probers {
    kind: ProbeKind,
    path: Option<String>,
    /// For etcd on a node, the port of the supervisor on each member's host.
    supervisor_port: Option<u16>,
    transport: Rc<Transport>,
    inputs: mpsc::Sender<Input>,
    backends: BTreeMap<Address, BackendProbes>,
}

struct BackendProbes {
    prober: Rc<Prober>,
    in_flight: VecDeque<AbortOnDrop>,
    supervisor_watch: Option<AbortOnDrop>,
    extra_connection: Option<AbortOnDrop>,
}

struct AbortOnDrop(JoinHandle<()>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Probers {
    pub(super) fn new(
        settings: &Settings,
        transport: Rc<Transport>,
        inputs: mpsc::Sender<Input>,
    ) -> Self {
        let discovery = settings.discovery.as_ref().filter(|_| settings.probe == ProbeKind::Etcd);
        Self {
            supervisor_port: discovery.and_then(|discovery| discovery.supervisor_port),
            kind: settings.probe,
            path: settings.probe_path.clone(),
            transport,
            inputs,
            backends: BTreeMap::new(),
        }
    }

    pub(super) fn pings_supervisors(&self) -> bool {
        self.supervisor_port.is_some()
    }

    pub(super) fn retain(&mut self, is_known: impl Fn(Address) -> bool) {
        self.backends.retain(|&address, _| is_known(address));
    }

    /// Makes a prober for each of these backends that has none. Returns the backends whose probes
    /// were aborted because they have gained a name, which TLS and HTTP must use.
    pub(super) fn reconcile(&mut self, standings: &[Standing], catalog: &Catalog) -> Vec<Address> {
        let mut replaced = Vec::new();
        self.backends.retain(|&address, probes| {
            if probes.prober.endpoint().name.is_none() && catalog.name_of(address).is_some() {
                replaced.push(address);
                return false;
            }
            true
        });
        for &Standing { backend: address, .. } in standings {
            let probes = self.backends.entry(address).or_insert_with(|| {
                let endpoint = Endpoint {
                    address,
                    name: catalog.name_of(address).map(str::to_owned),
                    transport: Rc::clone(&self.transport),
                };
                BackendProbes::new(self.kind, self.path.clone(), endpoint, self.inputs.clone())
            });
            if let Some(port) = self.supervisor_port
                && probes.supervisor_watch.is_none()
            {
                probes.watch_supervisor(port, self.inputs.clone());
            }
        }
        replaced
    }

    /// Opens a connection of which the judge is not told, so that its handshake delays no probe.
    pub(super) fn open_extra_connection(&mut self, backend: Address) {
        let Some(probes) = self.backends.get_mut(&backend) else { return };
        let prober = Rc::clone(&probes.prober);
        let task = spawn_local(async move {
            let _ = timeout(PROBE_TIMEOUT, prober.open_extra_connection()).await;
        });
        probes.extra_connection = Some(AbortOnDrop(task));
    }

    /// Starts a probe, whose answer arrives as an input. One that times out reports nothing.
    pub(super) fn start(&mut self, probe: Probe, scope: ReadinessScope) {
        let Some(probes) = self.backends.get_mut(&probe.backend) else { return };
        probes.in_flight.retain(|task| !task.0.is_finished());
        if probes.in_flight.len() == IN_FLIGHT_MAX {
            probes.in_flight.pop_front();
        }
        let prober = Rc::clone(&probes.prober);
        let inputs = self.inputs.clone();
        let task = spawn_local(async move {
            if let Ok(answer) = timeout(PROBE_TIMEOUT, prober.run(probe, scope)).await {
                let _ = inputs.send(Input::Answer(probe, answer)).await;
            }
        });
        probes.in_flight.push_back(AbortOnDrop(task));
    }
}

impl BackendProbes {
    fn watch_supervisor(&mut self, port: u16, inputs: mpsc::Sender<Input>) {
        let mut endpoint = self.prober.endpoint().clone();
        let backend = endpoint.address;
        endpoint.address = backend.with_port(port);
        let report = async move |is_up| {
            let _ = inputs.send(Input::Supervisor { backend, is_up }).await;
        };
        self.supervisor_watch = Some(AbortOnDrop(spawn_local(watch_supervisor(endpoint, report))));
    }

    fn new(
        kind: ProbeKind,
        path: Option<String>,
        endpoint: Endpoint,
        inputs: mpsc::Sender<Input>,
    ) -> Self {
        let address = endpoint.address;
        let on_disconnect = Rc::new(move || {
            let _ = inputs.try_send(Input::Disconnected(address));
        });
        let prober = Rc::new(Prober::new(kind, path, endpoint, on_disconnect));
        Self { prober, in_flight: VecDeque::new(), supervisor_watch: None, extra_connection: None }
    }
}
