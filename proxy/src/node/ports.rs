//! From a node's settings and generated files to the built-in balancer's ports.
//!
//! Settings say what the next start will bind, and generated files what the last one did. A port
//! that either gives to a real server is left alone.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use hawser_health::{CredentialFiles, Target};

use super::files::Problem;
use super::generated::{Generated, State, service_name, state_file};
use super::settings::{API_PORT, Settings};
use super::{Distribution, NodePort, NodeRole, PortKind};

const ETCD_PORT: u16 = 2379;
/// Clients, peers, metrics and the HTTP API.
const REAL_ETCD_PORTS: RangeInclusive<u16> = ETCD_PORT..=2382;

/// The ports to serve, and why others are not.
pub(super) fn decide(
    settings: &Settings,
    generated: &Generated,
    backends: &[Target],
) -> Result<(Vec<NodePort>, Vec<String>), Problem> {
    let mut plan = Plan { settings, generated, backends, ports: Vec::new(), notes: Vec::new() };
    let Settings { disable_apiserver, disable_etcd, .. } = *settings;
    match settings.role {
        NodeRole::Agent if settings.disable_apiserver_lb => plan.in_place_of_balancer(),
        NodeRole::Agent => plan.agent_balancers()?,
        NodeRole::Server if settings.cluster_reset => {
            plan.note("no port is taken while cluster-reset is set");
        }
        NodeRole::Server if !disable_apiserver && !disable_etcd => plan.note(
            "there is nothing to do: this is a full server, which uses its own apiserver and datastore",
        ),
        NodeRole::Server => {
            if disable_apiserver {
                plan.agent_balancers()?;
            }
            if disable_etcd {
                plan.etcd_balancer();
            }
        }
    }
    Ok(plan.finish())
}

struct Plan<'a> {
    settings: &'a Settings,
    generated: &'a Generated,
    backends: &'a [Target],
    ports: Vec<NodePort>,
    notes: Vec<String>,
}

impl Plan<'_> {
    /// The supervisor's and the API's, which an etcd-only server runs too.
    fn agent_balancers(&mut self) -> Result<(), Problem> {
        let Self { settings, generated, .. } = *self;
        if let Some(trace) = &generated.apiserver_trace {
            self.note_trace("an apiserver", trace);
            return Ok(());
        }
        let server = self.default_server()?;
        let supervisor_port = server.as_ref().map_or(settings.supervisor_port, Target::port);
        let kubelet_server = generated.kubelet_server.clone()?;
        let api_port = self.separate_api_port(kubelet_server.as_ref(), supervisor_port)?;
        let Some(listen) = self.kubelet_listener(kubelet_server, api_port, supervisor_port) else {
            return Ok(());
        };
        // Its agent must start from its own supervisor: the others may be waiting for its etcd.
        let is_first_member = settings.role == NodeRole::Server && server.is_none();
        if is_first_member {
            self.note("the supervisor's balancer is left alone: an etcd-only server with no `server` setting must start from its own supervisor");
        }
        match api_port {
            Some(api_port) => {
                self.add(PortKind::Api, listen, server.as_ref(), api_port, supervisor_port);
                match listen.port().checked_add(1).filter(|_| settings.lb_server_port != 0) {
                    _ if is_first_member => {}
                    Some(port) => {
                        let (kind, listen) = (PortKind::Supervisor, (listen.ip(), port).into());
                        self.add(kind, listen, server.as_ref(), supervisor_port, supervisor_port);
                    }
                    None => self.note("the supervisor's balancer is left alone: with lb-server-port 0, no file shows its port"),
                }
            }
            None if is_first_member => {}
            None => {
                // The default server may be a registration address on a port of its own.
                let known = generated.supervisor_state.clone()?.and_then(discovered_port);
                let upstream_file = Some(self.state_file(PortKind::Supervisor));
                self.add_single(listen, server, known.unwrap_or(supervisor_port), upstream_file);
            }
        }
        Ok(())
    }

    /// The `server` setting or, for an agent that was given it where we cannot see, the state file's.
    fn default_server(&self) -> Result<Option<Target>, Problem> {
        let Settings { role, lb_server_port, .. } = *self.settings;
        let server = match &self.settings.server {
            None if role == NodeRole::Agent => {
                self.generated.supervisor_state.clone()?.and_then(|state| state.default)
            }
            server => server.clone(),
        };
        let is_this_node =
            |local: SocketAddr| role == NodeRole::Server || local.port() == lb_server_port;
        Ok(server.filter(|server| !loopback(server).is_some_and(is_this_node)))
    }

    /// The servers' API port, if it is not also their supervisor's, and so has its own balancer.
    fn separate_api_port(
        &self,
        kubelet_server: Option<&Target>,
        supervisor_port: u16,
    ) -> Result<Option<u16>, Problem> {
        let settings = self.settings;
        if settings.supervisor_port != settings.https_port {
            return Ok(Some(settings.https_port));
        }
        // A k3s agent learns it from the server, and only the files it then writes tell us.
        let in_use = kubelet_server.map(Target::port);
        if settings.role == NodeRole::Server
            || in_use.is_none_or(|port| port == settings.lb_server_port)
        {
            return Ok(None);
        }
        let default = self.generated.api_state.clone()?.and_then(|state| state.default);
        Ok(default.as_ref().map(Target::port).filter(|&port| port != supervisor_port))
    }

    /// The address of the balancer that the kubelet uses, or will.
    fn kubelet_listener(
        &mut self,
        kubelet_server: Option<Target>,
        api_port: Option<u16>,
        supervisor_port: u16,
    ) -> Option<SocketAddr> {
        let Settings { distribution, lb_server_port, https_port, .. } = *self.settings;
        let Some(kubelet_server) = kubelet_server else {
            let port = lb_server_port.saturating_sub(api_port.is_some().into());
            if port == 0 {
                self.note("no port is taken until the kubelet's kubeconfig shows which one lb-server-port 0 has become");
            }
            return (port != 0).then(|| (self.loopback_ip(), port).into());
        };
        // The kubelet of a k3s server with an apiserver goes straight to that server's own port.
        let has_api_balancer = api_port.is_some() && self.generated.api_state != Ok(None);
        let is_direct = |listen: &SocketAddr| {
            distribution == Distribution::K3s
                && !has_api_balancer
                && [https_port, supervisor_port].contains(&listen.port())
        };
        let listen = loopback(&kubelet_server).filter(|listen| !is_direct(listen));
        if listen.is_none() {
            self.note(&format!(
                "the agent's ports are left alone until {distribution} restarts: its kubelet was last set to use {kubelet_server}, which is no balancer"
            ));
        }
        listen
    }

    /// k3s's `disable-apiserver-lb`: the kubelet uses the `server` setting as it stands.
    fn in_place_of_balancer(&mut self) {
        let Some(listen) = self.settings.server.as_ref().and_then(loopback) else {
            return self.note("no port is taken: with disable-apiserver-lb, traffic comes to hawser only if `server` is https://127.0.0.1:6444");
        };
        if self.backends.is_empty() {
            self.note("with disable-apiserver-lb no file names a server; give some with --backend HOST:PORT");
        }
        self.add_single(listen, None, self.backends.first().map_or(API_PORT, Target::port), None);
    }

    fn etcd_balancer(&mut self) {
        let Self { settings, generated, .. } = *self;
        match (&settings.server, &generated.etcd_trace) {
            (Some(server), None) if !settings.external_datastore => {
                let listen = (self.loopback_ip(), ETCD_PORT).into();
                self.add(PortKind::Etcd, listen, Some(server), ETCD_PORT, settings.supervisor_port);
            }
            (Some(_), Some(trace)) => self.note_trace("etcd", trace),
            _ => self.note("port 2379 is left alone: disable-etcd starts a balancer only with `server` and without datastore-endpoint"),
        }
    }

    /// Upstream goes by the node's first address. Where that is not configured, these hint at it.
    fn loopback_ip(&self) -> IpAddr {
        let kubelet_server = self.generated.kubelet_server.as_ref().ok().and_then(Option::as_ref);
        let hints = [kubelet_server, self.settings.server.as_ref()];
        let hint = hints.into_iter().find_map(|target| match target {
            Some(Target::Address(address)) => Some(address.ip()),
            _ => None,
        });
        match self.settings.family_like.or(hint).map(|ip| ip.to_canonical()) {
            Some(IpAddr::V6(_)) => Ipv6Addr::LOCALHOST.into(),
            _ => Ipv4Addr::LOCALHOST.into(),
        }
    }

    fn add(
        &mut self,
        kind: PortKind,
        listen: SocketAddr,
        server: Option<&Target>,
        backend_port: u16,
        supervisor_port: u16,
    ) {
        let servers = server.into_iter().chain(self.backends);
        self.ports.push(NodePort {
            configured: servers.map(|server| on_port(server, backend_port)).collect(),
            ..self.port(kind, listen, backend_port, supervisor_port)
        });
    }

    /// k3s's one port for supervisor and API, which has the name of the supervisor's balancer.
    fn add_single(
        &mut self,
        listen: SocketAddr,
        server: Option<Target>,
        backend_port: u16,
        upstream_file: Option<PathBuf>,
    ) {
        self.ports.push(NodePort {
            kind: PortKind::Api,
            configured: server.into_iter().chain(self.backends.iter().cloned()).collect(),
            upstream_file,
            ..self.port(PortKind::Supervisor, listen, backend_port, backend_port)
        });
    }

    fn port(
        &self,
        kind: PortKind,
        listen: SocketAddr,
        backend_port: u16,
        supervisor_port: u16,
    ) -> NodePort {
        let Settings { distribution, data_dir, .. } = self.settings;
        let (agent, etcd) = (data_dir.join("agent"), data_dir.join("server/tls/etcd"));
        let (credentials, watch_credentials) = match kind {
            PortKind::Etcd => (identity(&etcd, "client"), None),
            PortKind::Api | PortKind::Supervisor => (
                identity(&agent, "client-kubelet"),
                Some(identity(&agent, &format!("client-{distribution}-controller"))),
            ),
        };
        NodePort {
            name: service_name(*distribution, kind),
            kind,
            listen,
            configured: Vec::new(),
            backend_port,
            supervisor_port,
            credentials,
            watch_credentials,
            upstream_file: Some(self.state_file(kind)),
        }
    }

    fn state_file(&self, balancer: PortKind) -> PathBuf {
        state_file(self.settings.distribution, balancer, &self.settings.data_dir)
    }

    fn note(&mut self, note: &str) {
        self.notes.push(note.to_owned());
    }

    fn note_trace(&mut self, owner: &str, trace: &Path) {
        let (distribution, trace) = (self.settings.distribution, trace.display());
        self.note(&format!(
            "ports are left alone until {distribution} restarts: {trace} shows that {owner} may still run here"
        ));
    }

    /// The last guard, whatever led to a port: drop those with a real owner, and every loop.
    fn finish(self) -> (Vec<NodePort>, Vec<String>) {
        let Self { settings, mut ports, mut notes, .. } = self;
        ports.retain(|port| {
            let owner = real_owner(settings, port);
            notes.extend(owner.map(|owner| {
                format!("{} is left alone: {owner} may listen on that port", port.listen)
            }));
            owner.is_none()
        });
        let listeners: Vec<_> = ports.iter().map(|port| port.listen).collect();
        for port in &mut ports {
            let mut seen = Vec::new();
            port.configured.retain(|target| {
                let is_new = !seen.contains(target);
                seen.push(target.clone());
                is_new && !listeners.iter().any(|&listener| target.reaches(listener))
            });
        }
        (ports, notes)
    }
}

fn real_owner(settings: &Settings, port: &NodePort) -> Option<&'static str> {
    let number = port.listen.port();
    let is_server = settings.role == NodeRole::Server;
    // An agent serves its registry mirror and metrics on the supervisor's port if the servers say so.
    // The port in `server` need not be that one, unless the API is known to have another.
    let is_moved = !is_server && port.backend_port != port.supervisor_port;
    if number == port.supervisor_port || (number == settings.supervisor_port && !is_moved) {
        Some("the supervisor")
    } else if is_server && !settings.disable_etcd && REAL_ETCD_PORTS.contains(&number) {
        Some("etcd")
    } else if is_server && !settings.disable_apiserver && number == settings.https_port {
        Some("the apiserver")
    } else {
        None
    }
}

fn identity(directory: &Path, name: &str) -> CredentialFiles {
    CredentialFiles {
        ca: Some(directory.join("server-ca.crt")),
        cert: Some(directory.join(format!("{name}.crt"))),
        key: Some(directory.join(format!("{name}.key"))),
        ..CredentialFiles::default()
    }
}

fn discovered_port(State { default, addresses }: State) -> Option<u16> {
    addresses.iter().filter(|&address| Some(address) != default.as_ref()).map(Target::port).min()
}

fn on_port(target: &Target, port: u16) -> Target {
    match target {
        Target::Address(address) => Target::Address((address.ip(), port).into()),
        Target::Name(name, _) => Target::Name(name.clone(), port),
    }
}

fn loopback(target: &Target) -> Option<SocketAddr> {
    match target {
        Target::Address(address) => address.ip().is_loopback().then_some(*address),
        Target::Name(name, port) => {
            (name == "localhost").then(|| (Ipv4Addr::LOCALHOST, *port).into())
        }
    }
}
