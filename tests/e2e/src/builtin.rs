//! Runs `builtin_balancer`, the stand-in for RKE2's and k3s's built-in balancer.

use std::net::SocketAddr;
use std::ops::Deref;

use hawser_rig::{Daemon, Host, Process};

/// Derefs to its [`Process`], which can be killed or frozen.
pub struct BuiltinBalancer(Daemon);

impl BuiltinBalancer {
    /// Returns once the balancer listens. The caller passes
    /// `env!("CARGO_BIN_EXE_builtin_balancer")` as `program`, because cargo sets that variable only
    /// for test binaries.
    #[track_caller]
    pub fn start(program: &str, host: &Host, listen: SocketAddr, servers: &[SocketAddr]) -> Self {
        let mut command = host.command(program);
        command.arg(listen.to_string()).args(servers.iter().map(ToString::to_string));
        let daemon = Daemon::spawn("the built-in balancer", command);
        daemon.wait_until_ready(|| daemon.log().starts_with("listening"));
        Self(daemon)
    }

    /// How many connections it has accepted.
    pub fn accepted(&self) -> usize {
        self.0.log().matches("accepted").count()
    }
}

impl Deref for BuiltinBalancer {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}
