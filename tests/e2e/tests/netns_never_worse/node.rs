//! A node whose RKE2 or k3s service starts, joins and stops in the order that the real one does.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io};

use hawser_e2e::{
    BuiltinBalancer, BuiltinBalancerBuilder, NameServer, Role as ServerRole, Server, after_mounts,
};
use hawser_rig::{Driver, Hawser, Host, Validity, WAIT_TIMEOUT, run};
use socket2::{Domain, Socket, Type};

use crate::cluster::{API_PORT, ClusterInfo, ETCD_PORT, at_port, supervisor_port};
use crate::common::node_files::NodeFiles;
use crate::common::server_host::TOKEN;

/// The port of the supervisor's balancer. On k3s it carries the API too.
pub(crate) const SUPERVISOR_LB_PORT: u16 = 6444;

const SOCKETS_PER_BATCH: usize = 8;

/// hawser runs without root's right to read other users' files, so that a test can withhold a file
/// from it that RKE2 or k3s can read.
const WITHOUT_FILE_CAPABILITIES: &[&str] =
    &["setpriv", "--inh-caps=-all", "--bounding-set=-dac_override,-dac_read_search"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Agent,
    EtcdOnly,
    ControlPlaneOnly,
}

/// A distribution and a role.
pub(crate) type Kind = (&'static str, Role);

pub(crate) const RKE2_AGENT: Kind = ("rke2", Role::Agent);
pub(crate) const K3S_AGENT: Kind = ("k3s", Role::Agent);
pub(crate) const RKE2_ETCD_ONLY: Kind = ("rke2", Role::EtcdOnly);
pub(crate) const RKE2_CONTROL_PLANE: Kind = ("rke2", Role::ControlPlaneOnly);
pub(crate) const K3S_CONTROL_PLANE: Kind = ("k3s", Role::ControlPlaneOnly);

pub(crate) struct Node {
    pub(crate) hawser: Option<Hawser>,
    pub(crate) host: Host,
    pub(crate) files: NodeFiles,
    pub(crate) role: Role,
    pub(crate) dns: NameServer,
    /// The built-in balancers that are running, by their port.
    pub(crate) balancers: BTreeMap<u16, BuiltinBalancer>,
    /// The service has started, and waits for an answer through the supervisor's balancer.
    pub(crate) is_bootstrapping: bool,
    /// The host in the `server` setting.
    server: Option<String>,
    own_supervisor: Option<Server>,
    /// Unconnected sockets of this host, for IPv4 and for IPv6.
    spare_sockets: Mutex<[Vec<Socket>; 2]>,
}

impl Node {
    pub(crate) fn new(host: Host, (program, role): Kind) -> Self {
        let files = NodeFiles::new(program);
        files.write("/etc-of-builtin/resolv.conf", "nameserver 127.0.0.1\n");
        files.write("/etc-of-builtin/nsswitch.conf", "hosts: files dns\n");
        Self {
            hawser: None,
            dns: host.enter(NameServer::start),
            host,
            files,
            role,
            balancers: BTreeMap::new(),
            is_bootstrapping: false,
            server: None,
            own_supervisor: None,
            spare_sockets: Mutex::default(),
        }
    }

    /// Returns the port of each built-in balancer that this kind of node runs.
    pub(crate) fn ports(&self) -> Vec<u16> {
        match (self.role, self.files.program) {
            (Role::ControlPlaneOnly, _) => vec![ETCD_PORT],
            (_, "k3s") => vec![SUPERVISOR_LB_PORT],
            _ => vec![API_PORT, SUPERVISOR_LB_PORT],
        }
    }

    /// A server must be able to reach its own supervisor, so hawser leaves that port alone.
    pub(crate) fn should_protect(&self, port: u16) -> bool {
        self.role == Role::Agent || port != SUPERVISOR_LB_PORT
    }

    pub(crate) fn install(&mut self, server: Option<&str>) {
        self.configure(server);
        self.files.write_units();
        self.files.enable(if self.role == Role::Agent { "agent" } else { "server" });
    }

    /// Does what the uninstall scripts do. They know nothing of hawser or its state directory.
    pub(crate) fn uninstall(&mut self) {
        self.stop_service();
        for directory in ["/etc/systemd", "/etc/rancher", "/var/lib/rancher"] {
            fs::remove_dir_all(self.files.path(directory)).unwrap();
        }
    }

    pub(crate) fn configure(&mut self, server: Option<&str>) {
        let mut text = format!("token: {TOKEN}\nnode-name: node\n");
        if let Some(server) = server {
            text += &format!("server: https://{server}:{}\n", self.supervisor_port());
        }
        text += match self.role {
            Role::Agent => "",
            Role::EtcdOnly => "disable-apiserver: true\n",
            Role::ControlPlaneOnly => "disable-etcd: true\n",
        };
        self.files.write(&format!("/etc/rancher/{}/config.yaml", self.files.program), &text);
        self.server = server.map(str::to_owned);
    }

    /// Gives `name` an address for the built-in balancer alone, as a name service other than DNS
    /// would.
    pub(crate) fn resolve_for_builtin_only(&self, name: &str, ip: IpAddr) {
        self.files.write("/etc-of-builtin/hosts", &format!("{ip} {name}\n"));
    }

    pub(crate) fn start_service(&mut self, cluster: &ClusterInfo) {
        let supervisor_port = self.supervisor_port();
        match self.role {
            Role::Agent => {
                let builder = self.balancer(SUPERVISOR_LB_PORT, "agent", "agent");
                let builder = builder.default_server(self.server_at(supervisor_port));
                self.start_balancer(SUPERVISOR_LB_PORT, builder.check_tunnels(supervisor_port));
                self.is_bootstrapping = true;
            }
            Role::EtcdOnly => {
                self.start_own_supervisor(cluster);
                let builder = self.balancer(SUPERVISOR_LB_PORT, "agent", "agent");
                let builder = builder.bootstrap_from_own_supervisor(supervisor_port);
                self.start_balancer(SUPERVISOR_LB_PORT, builder.check_tunnels(supervisor_port));
                self.is_bootstrapping = true;
            }
            // This role gets its certificates and etcd's members from `server`, with no balancer.
            Role::ControlPlaneOnly => {
                self.write_credentials(cluster);
                let builder = self.balancer(ETCD_PORT, "server", "etcd-server");
                let builder = builder.default_server(self.server_at(ETCD_PORT));
                let builder = builder.servers(&at_port(&cluster.etcd_members, ETCD_PORT));
                self.start_balancer(ETCD_PORT, builder.ping_supervisors(supervisor_port));
            }
        }
    }

    /// A supervisor has answered, so the node gets new certificates. Only now does RKE2 know the
    /// API's port, and start that balancer.
    pub(crate) fn finish_bootstrap(&mut self, cluster: &ClusterInfo) {
        self.is_bootstrapping = false;
        self.write_credentials(cluster);
        if self.files.program == "rke2" {
            let default = match self.role {
                Role::EtcdOnly => format!("127.0.0.1:{API_PORT}"),
                _ => self.server_at(API_PORT),
            };
            let builder = self.balancer(API_PORT, "agent", "api-server-agent");
            let builder = builder.default_server(default).check_tunnels(self.supervisor_port());
            self.start_balancer(API_PORT, builder);
        }
    }

    /// Tells the balancers of the apiservers, as the service does once it can list them.
    pub(crate) fn discover(&self, apiservers: &[IpAddr]) {
        let supervisors = at_port(apiservers, self.supervisor_port());
        for (&port, balancer) in &self.balancers {
            match (port, self.role) {
                (API_PORT, _) => balancer.set_servers(&at_port(apiservers, API_PORT)),
                (SUPERVISOR_LB_PORT, Role::EtcdOnly) => balancer.leave_own_supervisor(&supervisors),
                (SUPERVISOR_LB_PORT, _) => balancer.set_servers(&supervisors),
                _ => {}
            }
        }
    }

    pub(crate) fn stop_service(&mut self) {
        self.balancers.clear();
        self.own_supervisor = None;
        self.is_bootstrapping = false;
    }

    /// Returns when hawser has opened its ports, which is when systemd would start RKE2 or k3s.
    pub(crate) fn start_hawser(&mut self) {
        let launcher = self.files.launcher(&self.host, WITHOUT_FILE_CAPABILITIES);
        let builder = Hawser::builder(Driver::Uring).launcher(launcher);
        let builder = builder.args(["--node", "--workers", "1", "--metrics", "127.0.0.1:0"]);
        let hawser = builder.spawn();
        hawser.wait_for_event("the control socket", WAIT_TIMEOUT, |event| event.is("control"));
        self.hawser = Some(hawser);
    }

    #[track_caller]
    pub(crate) fn hawser(&self) -> &Hawser {
        self.hawser.as_ref().expect("hawser runs on this node")
    }

    /// Sockets are made in batches, because entering the host takes a thread, which costs more than
    /// a request does.
    pub(crate) fn connect(&self, address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        let socket = {
            let spare = &mut self.spare_sockets.lock().unwrap()[usize::from(address.is_ipv6())];
            if spare.is_empty() {
                let new = || Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
                self.host.enter(|| spare.resize_with(SOCKETS_PER_BATCH, new));
            }
            spare.pop().unwrap()
        };
        socket.connect_timeout(&address.into(), timeout)?;
        Ok(socket.into())
    }

    /// Adds or removes the node's address. Without it every dial fails at once.
    pub(crate) fn set_address(&self, is_present: bool) {
        let verb = if is_present { "add" } else { "delete" };
        let address = format!("{}/24", self.host.ip());
        run(self.host.command("ip").args(["address", verb, &address, "dev", "eth0"]));
    }

    fn write_credentials(&self, cluster: &ClusterInfo) {
        self.files.write_certificates_of(&cluster.pki, &cluster.etcd_pki);
        let is_k3s_balancer = self.files.program == "k3s" && self.role != Role::ControlPlaneOnly;
        let port = if is_k3s_balancer { SUPERVISOR_LB_PORT } else { API_PORT };
        self.files.write_kubeconfig(&format!("127.0.0.1:{port}"));
    }

    fn start_own_supervisor(&mut self, cluster: &ClusterInfo) {
        let address = SocketAddr::from((Ipv4Addr::UNSPECIFIED, self.supervisor_port()));
        let role = ServerRole::Supervisor {
            program: self.files.program,
            ca_bundle: cluster.pki.ca.pem(),
            authorization: String::new(),
        };
        let server = self.host.enter(|| Server::start_at(address)).with_role(role);
        cluster.pki.certify(&server, &self.host.ip().to_string(), Validity::current());
        self.own_supervisor = Some(server);
    }

    fn balancer(&self, port: u16, directory: &str, name: &str) -> BuiltinBalancerBuilder {
        let etc = self.files.path("/etc-of-builtin");
        let mounts = format!("mount --no-mtab --bind {} /etc", etc.display());
        let launcher = after_mounts(&self.host, &mounts, env!("CARGO_BIN_EXE_builtin_balancer"));
        let program = self.files.program;
        let state_file = format!(
            "/var/lib/rancher/{program}/{directory}/etc/{program}-{name}-load-balancer.json"
        );
        BuiltinBalancer::builder(launcher, port).state_file(&self.files.path(&state_file))
    }

    fn start_balancer(&mut self, port: u16, builder: BuiltinBalancerBuilder) {
        self.balancers.insert(port, builder.start());
    }

    fn server_at(&self, port: u16) -> String {
        format!("{}:{port}", self.server.as_ref().expect("this role needs `server`"))
    }

    fn supervisor_port(&self) -> u16 {
        supervisor_port(self.files.program)
    }
}
