//! An RKE2 node's files, in a temporary directory, and the programs that run beside them.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use hawser_e2e::BuiltinBalancer;
use hawser_rig::{Driver, Hawser, Host, Identity, WAIT_TIMEOUT};
use tempfile::TempDir;

pub(crate) const SUPERVISOR_PORT: u16 = 9345;

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

pub(crate) struct Rke2Node {
    host: Host,
    root: TempDir,
}

impl Rke2Node {
    /// Makes a node as it is at first boot. Its only file is a `config.yaml` that joins `server`
    /// and has these `settings`.
    pub(crate) fn joining(host: &Host, server: &Host, settings: &str) -> Self {
        let root = TempDir::with_prefix("hawser-node-").unwrap();
        let config = format!("server: https://{}\n{settings}\n", server.address(SUPERVISOR_PORT));
        fs::write(root.path().join("config.yaml"), config).unwrap();
        Self { host: host.clone(), root }
    }

    pub(crate) fn state_dir(&self) -> PathBuf {
        self.root.path().join("state")
    }

    /// Writes a file under the data directory, and returns its path.
    pub(crate) fn generate(&self, name: &str, contents: &str) -> PathBuf {
        let path = self.root.path().join("data").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub(crate) fn generate_pair(&self, stem: &str, identity: &Identity) {
        self.generate(&format!("{stem}.crt"), &identity.cert_pem);
        self.generate(&format!("{stem}.key"), &identity.key_pem);
    }

    /// Starts hawser, and returns once it listens on these loopback ports.
    pub(crate) fn hawser(&self, role: &str, ports: &[u16]) -> Hawser {
        let hawser = Hawser::builder(Driver::Uring)
            .in_host(&self.host)
            .args(["--node", "rke2", "--role", role, "--data-dir"])
            .arg(self.root.path().join("data"))
            .arg("--node-config")
            .arg(self.root.path().join("config.yaml"))
            .arg("--state-dir")
            .arg(self.state_dir())
            .spawn();
        for address in ports.iter().map(|&port| loopback(port).to_string()) {
            hawser.wait_for_event(
                &format!("hawser to listen on {address}"),
                WAIT_TIMEOUT,
                |event| event.is("listening") && event.text("address") == address,
            );
        }
        hawser
    }

    pub(crate) fn builtin_balancer(&self, port: u16, servers: &[SocketAddr]) -> BuiltinBalancer {
        let program = env!("CARGO_BIN_EXE_builtin_balancer");
        BuiltinBalancer::start(program, &self.host, loopback(port), servers)
    }
}
