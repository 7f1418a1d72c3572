//! The background tasks that report names, lists and credentials to a monitor.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::credential_watch;
use super::input::Input;
use super::membership::Membership;
use super::pairing::Pairing;
use super::settings::Settings;
use crate::Target;
use crate::credentials::Accepted;
use crate::discovery::{
    Cluster, Discovery, ListFetcher, ListStore, Listing, StoredList, builtin_lb_file, dns,
};
use crate::probe::ProbeKind;
use crate::transport::Transport;

/// Dropping this aborts the tasks.
pub(super) struct Tasks {
    running: JoinSet<()>,
    inputs: mpsc::Sender<Input>,
}

impl Tasks {
    pub(super) fn new(inputs: mpsc::Sender<Input>) -> Self {
        Self { running: JoinSet::new(), inputs }
    }

    pub(super) fn follow_name(&mut self, name: String, known: Vec<IpAddr>) {
        let send = self.sender();
        self.running.spawn_local(async move {
            let report = async |result| send(Input::Resolved { name: name.clone(), result }).await;
            dns::follow(&name, known, report).await;
        });
    }

    pub(super) fn follow_credentials(&mut self, settings: &Settings, accepted: Accepted) {
        self.running.spawn_local(credential_watch::run(
            settings.service.clone(),
            settings.credential_source(),
            accepted,
            self.inputs.clone(),
        ));
    }

    pub(super) fn follow_state_file(
        &mut self,
        settings: &Settings,
        path: PathBuf,
        cluster: Cluster,
        membership: &Membership,
    ) {
        // An observer reads the file and never writes it, so it gets a closed channel.
        let lists = if settings.observe {
            watch::channel(StoredList::default()).1
        } else {
            membership.subscribe_to_lists()
        };
        let send = self.sender();
        let report = async move |list| send(Input::Remembered(list)).await;
        let store = ListStore::new(settings.service.clone(), path, cluster);
        self.running.spawn_local(store.run(lists, report));
    }

    pub(super) fn follow_builtin_lb_file(&mut self, path: PathBuf, node: builtin_lb_file::Node) {
        let send = self.sender();
        let report = async move |seeds| send(Input::Seeded(seeds)).await;
        self.running.spawn_local(builtin_lb_file::follow(path, node, report));
    }

    /// Follows the list of the paired API service, on behalf of the supervisor service.
    pub(super) fn follow_paired_list(
        &mut self,
        settings: &Settings,
        discovery: &Discovery,
        cluster: &Cluster,
        pairing: &Pairing,
    ) {
        let cluster = cluster.clone();
        let port = port_override(settings, discovery);
        let send = self.sender();
        let mut lists = pairing.subscribe_to_apiservers();
        self.running.spawn_local(async move {
            while lists.changed().await.is_ok() {
                let Some(mut servers) = lists.borrow_and_update().servers_in(&cluster) else {
                    continue;
                };
                set_ports(&mut servers, port);
                let listing = Listing { servers, ..Listing::default() };
                send(Input::Listed { from: None, listing }).await;
            }
        });
    }

    /// Follows the list that the service's own backends give.
    pub(super) fn follow_server_list(
        &mut self,
        settings: &Settings,
        discovery: &Discovery,
        membership: &Membership,
        transport: Rc<Transport>,
    ) {
        let port = port_override(settings, discovery);
        let send = self.sender();
        let report = async move |from, mut listing: Listing| {
            set_ports(&mut listing.servers, port);
            send(Input::Listed { from: Some(from), listing }).await;
        };
        let fetcher = ListFetcher::new(
            settings.service.clone(),
            settings.probe,
            discovery.clone(),
            transport,
            membership.subscribe_to_peers(),
            report,
        );
        self.running.spawn_local(fetcher.run());
    }

    fn sender(&self) -> impl AsyncFn(Input) + use<> {
        let inputs = self.inputs.clone();
        async move |input| {
            let _ = inputs.send(input).await;
        }
    }
}

/// Servers are listed with their API port. For a supervisor service, this returns the port on
/// which the supervisors of the same hosts listen.
fn port_override(settings: &Settings, discovery: &Discovery) -> Option<u16> {
    if settings.probe != ProbeKind::Supervisor {
        return None;
    }
    discovery.supervisor_port.or(settings.backends.first().map(Target::port))
}

fn set_ports(servers: &mut [SocketAddr], port: Option<u16>) {
    let Some(port) = port else { return };
    for server in servers {
        server.set_port(port);
    }
}
