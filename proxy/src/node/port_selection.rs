//! Selects the built-in balancer's ports from a node's settings and runtime files.
//!
//! The settings show what the next start will bind, and the runtime files what the last one did.
//! A port is not selected if either shows that a real server may use it.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::Path;

use hawser_health::CredentialFiles;
use hawser_net::Target;

use super::error::NodeError;
use super::node_port::{Loopback, NodePort, PortKind};
use super::note::{Note, RealServer};
use super::options::{Distribution, NodeRole};
use super::runtime_files::{BuiltinLbState, RuntimeFiles, builtin_lb_name, builtin_lb_state_file};
use super::settings::{API_PORT, NodeSettings};

const ETCD_PORT: u16 = 2379;
/// A real etcd listens on these for clients, peers, metrics and its HTTP API.
const REAL_ETCD_PORTS: RangeInclusive<u16> = ETCD_PORT..=2382;

/// The ports to serve, and why others are not served.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct PortSelection {
    pub(super) ports: Vec<NodePort>,
    pub(super) notes: Vec<Note>,
}

/// `extra_backends` are those of `--backend`.
pub(super) fn select(
    settings: &NodeSettings,
    files: &RuntimeFiles,
    extra_backends: &[Target],
) -> Result<PortSelection, NodeError> {
    let mut selector =
        Selector { settings, files, extra_backends, selection: PortSelection::default() };
    match settings.role {
        NodeRole::Agent if settings.disable_apiserver_lb => selector.select_without_builtin_lb(),
        NodeRole::Agent => selector.select_agent_ports()?,
        NodeRole::Server if settings.cluster_reset => selector.note(Note::ClusterReset),
        NodeRole::Server if !settings.disable_apiserver && !settings.disable_etcd => {
            selector.note(Note::FullServer);
        }
        NodeRole::Server => {
            if settings.disable_apiserver {
                selector.select_agent_ports()?;
            }
            if settings.disable_etcd {
                selector.select_etcd_port();
            }
        }
    }
    // These two checks apply to every port, whichever rule selected it.
    let mut selection = selector.selection;
    selection.remove_ports_of_real_servers(settings);
    selection.remove_duplicate_and_looping_backends();
    Ok(selection)
}

impl PortSelection {
    fn remove_ports_of_real_servers(&mut self, settings: &NodeSettings) {
        for port in std::mem::take(&mut self.ports) {
            match real_server_on(&port, settings) {
                Some(server) => {
                    self.notes.push(Note::PortOwnedByServer { port: port.listen.port(), server });
                }
                None => self.ports.push(port),
            }
        }
    }

    fn remove_duplicate_and_looping_backends(&mut self) {
        let listeners: Vec<_> =
            self.ports.iter().flat_map(|port| port.listen.addresses()).collect();
        for port in &mut self.ports {
            for backend in std::mem::take(&mut port.backends) {
                let is_loop = listeners.iter().any(|&listener| backend.reaches(listener));
                if !is_loop && !port.backends.contains(&backend) {
                    port.backends.push(backend);
                }
            }
        }
    }
}

struct Selector<'a> {
    settings: &'a NodeSettings,
    files: &'a RuntimeFiles,
    extra_backends: &'a [Target],
    selection: PortSelection,
}

/// The ports on which the servers listen.
#[derive(Clone, Copy)]
struct ServerPorts {
    /// The port to which a balancer relays.
    backend: u16,
    supervisor: u16,
}

impl Selector<'_> {
    /// Selects the ports of the API's and the supervisor's balancers. An etcd-only server runs
    /// those too.
    fn select_agent_ports(&mut self) -> Result<(), NodeError> {
        let settings = self.settings;
        if let Some(marker) = self.files.apiserver_marker.clone() {
            self.note(Note::ApiserverMayStillRun { distribution: settings.distribution, marker });
            return Ok(());
        }
        let server = self.default_server();
        let supervisor_port = match &server {
            Some(server) if settings.role == NodeRole::Agent => server.port(),
            _ => settings.supervisor_port,
        };
        let api_port = self.separate_api_port(supervisor_port);

        // An etcd-only server starts by asking its own supervisor through this balancer, because
        // the other servers may be waiting for its etcd. If the API has no balancer of its own, as
        // on k3s, no port is left for hawser.
        if settings.role == NodeRole::Server {
            self.note(Note::OwnSupervisorNeeded { carries_api: api_port.is_none() });
            if api_port.is_none() {
                return Ok(());
            }
        }

        let kubelet_server = self.kubelet_server()?;
        let listen = match self.kubelet_listener(kubelet_server, api_port, supervisor_port) {
            Ok(listen) => listen,
            Err(note) => {
                self.note(note);
                return Ok(());
            }
        };
        let Some(api_port) = api_port else {
            // The default server may be a registration address on another port than the servers'.
            let state = self.files.supervisor_lb.as_ref();
            let discovered_port = state.and_then(BuiltinLbState::discovered_port);
            let port =
                self.combined_port(listen, server, discovered_port.unwrap_or(supervisor_port));
            self.selection.ports.push(port);
            return Ok(());
        };
        let ports = ServerPorts { backend: api_port, supervisor: supervisor_port };
        self.add(PortKind::Api, listen, server.as_ref(), ports);
        if settings.role == NodeRole::Agent {
            self.add_supervisor_port(listen, server.as_ref(), supervisor_port);
        }
        Ok(())
    }

    /// The supervisor's balancer listens one port above the API's, unless both ports are random.
    fn add_supervisor_port(
        &mut self,
        api_listen: Loopback,
        server: Option<&Target>,
        supervisor_port: u16,
    ) {
        match api_listen.port().checked_add(1) {
            Some(port) if self.settings.lb_server_port != 0 => {
                let ports = ServerPorts { backend: supervisor_port, supervisor: supervisor_port };
                self.add(PortKind::Supervisor, Loopback::Both(port), server, ports);
            }
            _ => self.note(Note::RandomSupervisorPortUnknown),
        }
    }

    /// Returns the `server` setting, unless it is this node itself. An agent may have been given
    /// that setting in a way that hawser cannot read, so the state file's is the fallback.
    fn default_server(&self) -> Option<Target> {
        let settings = self.settings;
        let mut server = settings.server.clone();
        if server.is_none() && settings.role == NodeRole::Agent {
            server = self.files.supervisor_lb.clone().and_then(|state| state.default_server);
        }
        if let Some(local) = server.as_ref().and_then(loopback_address)
            && (settings.role == NodeRole::Server || local.port() == settings.lb_server_port)
        {
            return None;
        }
        server
    }

    /// Returns the server in the kubelet's kubeconfig. RKE2 or k3s rewrites a damaged one from the
    /// settings, so the damage matters only if the settings do not give the port.
    fn kubelet_server(&mut self) -> Result<Option<Target>, NodeError> {
        match self.files.kubelet_server.clone() {
            Err(error) if self.settings.lb_server_port != 0 => {
                self.note(Note::KubeconfigIgnored(error));
                Ok(None)
            }
            result => result,
        }
    }

    /// Returns the servers' API port if it differs from their supervisor's. The API then has a
    /// balancer of its own.
    fn separate_api_port(&self, supervisor_port: u16) -> Option<u16> {
        let settings = self.settings;
        if settings.supervisor_port != settings.https_port {
            return Some(settings.https_port);
        }
        // A k3s agent learns the port from the server, so only the files that it then writes show it.
        let kubelet_may_use_other_port = match &self.files.kubelet_server {
            Ok(Some(server)) => server.port() != settings.lb_server_port,
            Ok(None) => false,
            Err(_) => true,
        };
        if settings.role == NodeRole::Server || !kubelet_may_use_other_port {
            return None;
        }
        let api_server = self.files.api_lb.as_ref()?.default_server.as_ref();
        let api_port = match api_server {
            Some(server) => server.port(),
            // The file is damaged, but only a separate balancer writes it.
            None => settings.https_port,
        };
        Some(api_port).filter(|&port| port != supervisor_port)
    }

    /// Returns the address of the balancer that the kubelet uses, or will use after its first start.
    fn kubelet_listener(
        &self,
        kubelet_server: Option<Target>,
        api_port: Option<u16>,
        supervisor_port: u16,
    ) -> Result<Loopback, Note> {
        let NodeSettings { distribution, lb_server_port, https_port, .. } = *self.settings;
        // A separate balancer for the API listens one port below `lb-server-port`.
        let configured_port =
            if api_port.is_some() { lb_server_port.saturating_sub(1) } else { lb_server_port };
        let Some(kubelet_server) = kubelet_server else {
            if configured_port == 0 {
                return Err(Note::RandomKubeletPortUnknown);
            }
            return Ok(Loopback::Both(configured_port));
        };
        let Some(listen) = loopback_address(&kubelet_server) else {
            return Err(Note::KubeletUsesRemoteServer { distribution, kubelet_server });
        };
        // The kubelet of a k3s server that has an apiserver connects to that server's own port.
        let has_api_lb = api_port.is_some() && self.files.api_lb.is_some();
        let is_servers_port = listen.port() == https_port || listen.port() == supervisor_port;
        let is_configured = api_port.is_none() && listen.port() == configured_port;
        if distribution == Distribution::K3s && is_servers_port && !has_api_lb && !is_configured {
            return Err(Note::KubeletUsesLocalServer { distribution, kubelet_server });
        }
        // With port 0, each loopback address gets a random port of its own.
        if lb_server_port == 0 {
            return Ok(Loopback::Only(listen));
        }
        Ok(Loopback::with_other_family(listen))
    }

    /// With k3s's `disable-apiserver-lb`, the kubelet connects to the `server` setting directly.
    fn select_without_builtin_lb(&mut self) {
        let Some(listen) = self.settings.server.as_ref().and_then(loopback_address) else {
            self.note(Note::DisabledLbWithRemoteServer);
            return;
        };
        if self.extra_backends.is_empty() {
            self.note(Note::DisabledLbWithoutBackends);
        }
        let backend_port = self.extra_backends.first().map_or(API_PORT, Target::port);
        let port = self.combined_port(Loopback::with_other_family(listen), None, backend_port);
        self.selection.ports.push(NodePort { builtin_lb_state_file: None, ..port });
    }

    fn select_etcd_port(&mut self) {
        let settings = self.settings;
        match (&settings.server, self.files.etcd_marker.clone()) {
            (Some(server), None) if !settings.external_datastore => {
                let listen = Loopback::Both(ETCD_PORT);
                let ports =
                    ServerPorts { backend: ETCD_PORT, supervisor: settings.supervisor_port };
                self.add(PortKind::Etcd, listen, Some(server), ports);
            }
            (Some(_), Some(marker)) => {
                self.note(Note::EtcdMayStillRun { distribution: settings.distribution, marker });
            }
            _ => self.note(Note::NoEtcdBalancer),
        }
    }

    fn add(
        &mut self,
        kind: PortKind,
        listen: Loopback,
        server: Option<&Target>,
        ports: ServerPorts,
    ) {
        let mut port = self.port_without_backends(kind, listen, ports);
        for host in server.into_iter().chain(self.extra_backends) {
            port.backends.push(with_port(host, ports.backend));
        }
        self.selection.ports.push(port);
    }

    /// Returns k3s's single port for the supervisor and the API. It has the name and state file of
    /// the supervisor's balancer, and its backends keep the ports that they were given with.
    fn combined_port(
        &self,
        listen: Loopback,
        server: Option<Target>,
        backend_port: u16,
    ) -> NodePort {
        let ports = ServerPorts { backend: backend_port, supervisor: backend_port };
        NodePort {
            kind: PortKind::Api,
            backends: server.into_iter().chain(self.extra_backends.iter().cloned()).collect(),
            ..self.port_without_backends(PortKind::Supervisor, listen, ports)
        }
    }

    fn port_without_backends(
        &self,
        kind: PortKind,
        listen: Loopback,
        ports: ServerPorts,
    ) -> NodePort {
        let distribution = self.settings.distribution;
        let data_dir = &self.settings.data_dir;
        let agent_dir = data_dir.join("agent");
        let (credentials, watch_credentials) = match kind {
            PortKind::Etcd => {
                (client_credentials(&data_dir.join("server/tls/etcd"), "client"), None)
            }
            PortKind::Api | PortKind::Supervisor => (
                client_credentials(&agent_dir, "client-kubelet"),
                Some(client_credentials(&agent_dir, &format!("client-{distribution}-controller"))),
            ),
        };
        NodePort {
            name: builtin_lb_name(distribution, kind),
            kind,
            listen,
            backends: Vec::new(),
            backend_port: ports.backend,
            supervisor_port: ports.supervisor,
            credentials,
            watch_credentials,
            builtin_lb_state_file: Some(builtin_lb_state_file(distribution, kind, data_dir)),
        }
    }

    fn note(&mut self, note: Note) {
        self.selection.notes.push(note);
    }
}

/// Returns the server on this node that may listen on the same port number.
fn real_server_on(port: &NodePort, settings: &NodeSettings) -> Option<RealServer> {
    let number = port.listen.port();
    let is_server = settings.role == NodeRole::Server;
    // An agent serves its registry mirror and metrics on the supervisor's port if the servers enable
    // them. The port in `server` may be a registration address's, so the default supervisor port is
    // avoided too, unless the supervisor is known to have a port apart from the API's.
    let is_supervisor_port_known = !is_server && port.backend_port != port.supervisor_port;
    let may_be_supervisor = number == settings.supervisor_port && !is_supervisor_port_known;
    if number == port.supervisor_port || may_be_supervisor {
        Some(RealServer::Supervisor)
    } else if is_server && !settings.disable_etcd && REAL_ETCD_PORTS.contains(&number) {
        Some(RealServer::Etcd)
    } else if is_server && !settings.disable_apiserver && number == settings.https_port {
        Some(RealServer::Apiserver)
    } else {
        None
    }
}

fn client_credentials(directory: &Path, name: &str) -> CredentialFiles {
    CredentialFiles {
        ca: Some(directory.join("server-ca.crt")),
        cert: Some(directory.join(format!("{name}.crt"))),
        key: Some(directory.join(format!("{name}.key"))),
        ..CredentialFiles::default()
    }
}

fn with_port(target: &Target, port: u16) -> Target {
    match target {
        Target::Address(address) => Target::Address(SocketAddr::new(address.ip(), port)),
        Target::Name(name, _) => Target::Name(name.clone(), port),
    }
}

fn loopback_address(target: &Target) -> Option<SocketAddr> {
    match target {
        Target::Address(address) if address.ip().is_loopback() => Some(*address),
        Target::Name(name, port) if name == "localhost" => {
            Some((Ipv4Addr::LOCALHOST, *port).into())
        }
        _ => None,
    }
}
