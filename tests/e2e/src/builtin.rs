//! Runs `builtin_balancer`, the stand-in for RKE2's and k3s's built-in balancer.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hawser_rig::{Daemon, Host, Process};

/// Derefs to its [`Process`], which can be killed or frozen.
pub struct BuiltinBalancer(Daemon);

/// The command line of a [`BuiltinBalancer`].
pub struct BuiltinBalancerBuilder {
    command: Command,
    state_file: Option<PathBuf>,
    forgets_state: bool,
}

impl BuiltinBalancer {
    /// Starts a balancer that listens on `listen` alone, as those before RKE2 v1.34.2 do, and has
    /// no default server, state file or health check. Returns once it listens.
    ///
    /// The caller passes `env!("CARGO_BIN_EXE_builtin_balancer")` as `program`, because cargo sets
    /// that variable only for test binaries.
    #[track_caller]
    pub fn start(program: &str, host: &Host, listen: SocketAddr, servers: &[SocketAddr]) -> Self {
        BuiltinBalancerBuilder::new(host.command(program), listen).servers(servers).start()
    }

    /// Describes today's balancer, which listens at `port` on both `127.0.0.1` and `[::1]`. The
    /// last argument of `launcher` must be the program, as in `host.command(program)`.
    pub fn builder(launcher: Command, port: u16) -> BuiltinBalancerBuilder {
        let mut builder = BuiltinBalancerBuilder::new(launcher, (Ipv4Addr::LOCALHOST, port).into());
        builder.command.arg("--both-loopbacks");
        builder
    }

    /// Replaces the list of servers, as the agent does when the cluster's Endpoints change.
    #[track_caller]
    pub fn set_servers(&self, servers: &[SocketAddr]) {
        let servers: Vec<_> = servers.iter().map(ToString::to_string).collect();
        self.update(&format!("servers {}", servers.join(" ")));
    }

    /// Ends [`BuiltinBalancerBuilder::bootstrap_from_own_supervisor`], as an etcd-only server does
    /// once it finds apiservers in etcd. The first of them becomes the default server.
    #[track_caller]
    pub fn leave_own_supervisor(&self, servers: &[SocketAddr]) {
        self.update(&format!("default {}", servers[0]));
        self.set_servers(servers);
    }

    /// How many connections it has accepted.
    pub fn accepted(&self) -> usize {
        self.0.log().matches("accepted").count()
    }

    /// Returns the present moment, for [`BuiltinBalancer::has_accepted_since`].
    pub fn log_position(&self) -> usize {
        self.0.log().len()
    }

    /// Whether it has accepted a connection from `client` since `position`. An earlier connection
    /// does not count, because the kernel gives out each source port again.
    pub fn has_accepted_since(&self, position: usize, client: SocketAddr) -> bool {
        self.0.log()[position..].contains(&format!("accepted {client}\n"))
    }

    /// Whether it has itself closed a connection from `client`, in order to change servers.
    pub fn has_disconnected(&self, client: SocketAddr) -> bool {
        self.0.log().contains(&format!("disconnected {client}\n"))
    }

    #[track_caller]
    fn update(&self, line: &str) {
        let applied = || self.0.log().matches("applied").count();
        let before = applied();
        let written = writeln!(self.child().stdin.as_mut().expect("a piped stdin"), "{line}");
        written.expect("update the built-in balancer");
        self.0.wait_until_ready(|| applied() > before);
    }
}

impl BuiltinBalancerBuilder {
    fn new(mut command: Command, listen: SocketAddr) -> Self {
        command.arg(listen.to_string()).stdin(Stdio::piped());
        Self { command, state_file: None, forgets_state: false }
    }

    /// Sets the servers that discovery finds at the start.
    pub fn servers(mut self, servers: &[SocketAddr]) -> Self {
        self.command.args(servers.iter().map(ToString::to_string));
        self
    }

    /// Sets the `HOST:PORT` that comes from the `server` setting.
    pub fn default_server(mut self, address: impl ToString) -> Self {
        self.command.arg("--default").arg(address.to_string());
        self
    }

    /// The balancer reads this file at its start, and writes it whenever its servers change.
    pub fn state_file(mut self, path: &Path) -> Self {
        self.command.arg("--state-file").arg(path);
        self.state_file = Some(path.to_owned());
        self
    }

    /// Starts as the supervisor's balancer on an etcd-only server does, whatever `server` says: it
    /// deletes its state file, and relays to the supervisor on its own loopback.
    pub fn bootstrap_from_own_supervisor(mut self, supervisor_port: u16) -> Self {
        self.forgets_state = true;
        self.default_server(SocketAddr::from((Ipv4Addr::LOCALHOST, supervisor_port)))
    }

    /// Checks health as the API's and the supervisor's balancers do: a server fails within a second
    /// if its host refuses this port, and after a minute if its host is silent.
    pub fn check_tunnels(mut self, supervisor_port: u16) -> Self {
        self.command.arg(format!("--tunnel-port={supervisor_port}"));
        self
    }

    /// Checks health as etcd's balancer does: every 5 s, each member's host must answer on this
    /// port within a second.
    pub fn ping_supervisors(mut self, supervisor_port: u16) -> Self {
        self.command.arg(format!("--ping-port={supervisor_port}"));
        self
    }

    /// Returns once the balancer listens and has written its state file.
    #[track_caller]
    pub fn start(self) -> BuiltinBalancer {
        if let Some(path) = self.state_file.filter(|path| self.forgets_state && path.exists()) {
            fs::remove_file(path).expect("delete the state file");
        }
        let daemon = Daemon::spawn("the built-in balancer", self.command);
        daemon.wait_until_ready(|| daemon.log().starts_with("listening"));
        BuiltinBalancer(daemon)
    }
}

impl Deref for BuiltinBalancer {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}
