//! A Kubernetes identity, as certificate files, TLS settings and kubeconfigs.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::ClientConfig;
use tempfile::TempDir;

use crate::{Ca, Host, Identity};

pub struct User {
    pub identity: Identity,
    pub tls: Arc<ClientConfig>,
    /// A kubeconfig for `https://127.0.0.1:6443` that points to the certificate files, as a node's
    /// does.
    pub kubeconfig: PathBuf,
    /// The same kubeconfig with the credentials inline, as an administrator's has them.
    pub inline_kubeconfig: PathBuf,
    pub(super) ca_path: PathBuf,
    directory: TempDir,
}

impl User {
    /// Makes a user who trusts `ca` and presents `identity`, which another CA may have signed.
    pub fn new(ca: &Ca, identity: Identity) -> Self {
        let directory = TempDir::with_prefix("hawser-user-").expect("make a directory");
        let write = |name: &str, suffix: &str, values: [String; 3]| {
            let path = directory.path().join(name);
            fs::write(&path, kubeconfig(suffix, values)).expect("write a kubeconfig");
            path
        };
        let paths = [ca.path(), &identity.cert_path, &identity.key_path];
        let contents = [&ca.pem(), &identity.cert_pem, &identity.key_pem];
        Self {
            kubeconfig: write("files.yaml", "", paths.map(|path| path.display().to_string())),
            inline_kubeconfig: write(
                "inline.yaml",
                "-data",
                contents.map(|pem| BASE64_STANDARD.encode(pem)),
            ),
            tls: Arc::new(ca.client_config(Some(&identity))),
            ca_path: ca.path().to_owned(),
            identity,
            directory,
        }
    }

    /// Returns a `kubectl` command that runs in `host` as this user and connects to `server`.
    pub fn kubectl(&self, host: &Host, server: SocketAddr) -> Command {
        let mut kubectl = host.command("kubectl");
        kubectl.arg("--kubeconfig").arg(&self.kubeconfig).arg(format!("--server=https://{server}"));
        // A private home keeps kubectl from reading the developer's preferences and writing to
        // their cache.
        kubectl.env("HOME", self.directory.path());
        kubectl
    }
}

fn kubeconfig(suffix: &str, [ca, certificate, key]: [String; 3]) -> String {
    format!(
        "apiVersion: v1
kind: Config
clusters:
- name: local
  cluster:
    server: https://127.0.0.1:6443
    certificate-authority{suffix}: {ca}
users:
- name: user
  user:
    client-certificate{suffix}: {certificate}
    client-key{suffix}: {key}
contexts:
- name: default
  context:
    cluster: local
    user: user
current-context: default
"
    )
}
