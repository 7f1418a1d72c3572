//! The probes in flight. Dropping this ends them all.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use super::{Input, Settings};
use crate::discovery::Catalog;
use crate::judge::{Probe, Standing};
use crate::probe::Prober;
use crate::transport::{Endpoint, Transport};
use crate::{Address, ProbeKind};

/// A late answer is still good news, so this is far longer than it takes to evict.
const PROBE_LIMIT: Duration = Duration::from_secs(15);
/// For one backend. Past this the oldest is abandoned.
const IN_FLIGHT_MAX: usize = 12;

pub(super) struct Probers {
    kind: ProbeKind,
    path: Option<String>,
    transport: Rc<Transport>,
    sender: mpsc::Sender<Input>,
    backends: BTreeMap<Address, Probed>,
}

struct Probed {
    prober: Rc<Prober>,
    in_flight: VecDeque<Task>,
    holding: Option<Task>,
}

struct Task(JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Probers {
    pub(super) fn new(
        settings: &Settings,
        transport: Rc<Transport>,
        sender: mpsc::Sender<Input>,
    ) -> Self {
        Self {
            kind: settings.probe,
            path: settings.probe_path.clone(),
            transport,
            sender,
            backends: BTreeMap::new(),
        }
    }

    /// Keeps a prober for each of these backends and for no other. Returns those whose prober had
    /// to be replaced.
    pub(super) fn keep(
        &mut self,
        standings: &[Standing],
        catalog: &Catalog,
        in_use: impl Fn(Address) -> bool,
    ) -> Vec<Address> {
        let mut replaced = Vec::new();
        self.backends.retain(|&address, probed| {
            let is_renamed =
                catalog.name_of(address).is_some() && probed.prober.endpoint.name.is_none();
            replaced.extend(is_renamed.then_some(address));
            !is_renamed && standings.iter().any(|standing| standing.backend == address)
        });
        for &Standing { backend: address, .. } in standings {
            let probed = self.backends.entry(address).or_insert_with(|| {
                let endpoint = Endpoint {
                    address,
                    name: catalog.name_of(address),
                    transport: Rc::clone(&self.transport),
                };
                let sender = self.sender.clone();
                let on_loss = Rc::new(move || drop(sender.try_send(Input::LinkLost(address))));
                let prober = Rc::new(Prober::new(self.kind, self.path.clone(), endpoint, on_loss));
                Probed { prober, in_flight: VecDeque::new(), holding: None }
            });
            if self.kind != ProbeKind::Tcp || !in_use(address) {
                probed.holding = None;
            } else if probed.holding.is_none() {
                let prober = Rc::clone(&probed.prober);
                probed.holding = Some(Task(spawn_local(async move { prober.hold().await })));
            }
        }
        replaced
    }

    pub(super) fn ask(&mut self, probe: Probe) {
        let Some(probed) = self.backends.get_mut(&probe.backend) else { return };
        probed.in_flight.retain(|task| !task.0.is_finished());
        if probed.in_flight.len() == IN_FLIGHT_MAX {
            probed.in_flight.pop_front();
        }
        let (prober, sender) = (Rc::clone(&probed.prober), self.sender.clone());
        probed.in_flight.push_back(Task(spawn_local(async move {
            if let Ok((outcome, latency)) = timeout(PROBE_LIMIT, prober.ask(probe)).await {
                let _ = sender.send(Input::Answer(probe, outcome, latency)).await;
            }
        })));
    }
}
