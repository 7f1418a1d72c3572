//! One kube-apiserver on a host of its own.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::sync::Arc;

use rustls::ClientConfig;

use super::Etcd;
use crate::{Ca, Daemon, Host, Https, Identity, Validity};

/// The ways in which one server stops serving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The process is killed with SIGKILL.
    Crash,
    /// The process is stopped with SIGSTOP. Its kernel still acknowledges every packet.
    Freeze,
    /// Every packet is dropped.
    PowerOff,
    /// The server cannot reach etcd. It keeps its sockets and answers pings but serves no request,
    /// which the tests call a zombie.
    LostEtcd,
}

pub struct Apiserver {
    pub host: Host,
    pub daemon: Daemon,
    pub(super) identity: Identity,
    arguments: Vec<OsString>,
}

impl Apiserver {
    pub const PORT: u16 = 6443;

    pub(super) fn spawn(
        host: Host,
        ca: &Ca,
        token_signer: &Identity,
        etcd: &Etcd,
        etcd_address: SocketAddr,
        flags: &[&str],
    ) -> Self {
        let ip = host.ip().to_string();
        let identity =
            ca.server(&[&ip, "127.0.0.1", "kubernetes.default.svc"], Validity::current());
        let settings = [
            &format!("--advertise-address={ip}"),
            &format!("--etcd-servers=https://{etcd_address}"),
            "--anonymous-auth=false",
            // The apiserver counts objects in bursts of etcd reads, which would hide the cost of
            // probes.
            "--etcd-count-metric-poll-period=0",
            "--authorization-mode=Node,RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.43.0.0/16",
            // After SIGTERM it announces its shutdown and keeps serving for longer than any test
            // runs.
            "--shutdown-delay-duration=120s",
        ];
        let files = [
            ("--tls-cert-file", identity.cert_path.as_path()),
            ("--tls-private-key-file", &identity.key_path),
            ("--client-ca-file", ca.path()),
            ("--service-account-key-file", &token_signer.cert_path),
            ("--service-account-signing-key-file", &token_signer.key_path),
            ("--etcd-cafile", etcd.ca.path()),
            ("--etcd-certfile", &etcd.client.cert_path),
            ("--etcd-keyfile", &etcd.client.key_path),
        ];
        let files = files.into_iter().flat_map(|(flag, path)| [flag.into(), path.into()]);
        let arguments: Vec<OsString> =
            settings.iter().chain(flags).map(Into::into).chain(files).collect();
        Self { daemon: launch(&host, &arguments), host, identity, arguments }
    }

    pub fn address(&self) -> SocketAddr {
        self.host.address(Self::PORT)
    }

    /// Injects `fault`. [`ControlPlane::repair`](super::ControlPlane::repair) undoes it.
    pub fn inject_fault(&self, fault: Fault) {
        match fault {
            Fault::Crash => self.daemon.kill(),
            Fault::Freeze => self.daemon.freeze(),
            Fault::PowerOff => self.host.power_off(),
            Fault::LostEtcd => self.host.reject_outgoing(Etcd::CLIENT_PORT),
        }
    }

    /// Returns the log lines that report an error or a TLS handshake that a client abandoned.
    pub fn logged_errors(&self) -> Vec<String> {
        let is_error =
            |line: &&str| line.starts_with('E') || line.contains("http: TLS handshake error");
        self.daemon.log().lines().filter(is_error).map(str::to_owned).collect()
    }

    /// Undoes every fault, starting the process again if it has died.
    pub(super) fn repair(&mut self) {
        self.host.heal();
        self.daemon.thaw();
        if self.daemon.exit_status().is_some() {
            self.daemon = launch(&self.host, &self.arguments);
        }
    }

    pub(super) fn wait_until_ready(&self, admin: &Arc<ClientConfig>) {
        // `/readyz` is not enough: it passes before these objects exist, and for a while after etcd
        // is lost.
        let paths = [
            "/readyz",
            "/api/v1/namespaces/default/services/kubernetes",
            "/api/v1/namespaces/kube-node-lease",
        ];
        self.daemon.wait_until_ready(|| {
            Https::connect(&self.host, self.address(), admin).is_ok_and(|mut connection| {
                paths.iter().all(|path| connection.get(path).is_ok_and(|reply| reply.is_success()))
            })
        });
    }
}

fn launch(host: &Host, arguments: &[OsString]) -> Daemon {
    // Each apiserver gets its own host name. With the same name, they would compete for one
    // identity Lease.
    let mut apiserver = host.command("unshare");
    apiserver.args(["--uts", "sh", "-c", r#"hostname "$0" && exec kube-apiserver "$@""#]);
    apiserver.arg(format!("server-{}", host.ip().octets()[3]));
    apiserver.args(arguments);
    Daemon::spawn(format!("kube-apiserver {}", host.ip()), apiserver)
}
