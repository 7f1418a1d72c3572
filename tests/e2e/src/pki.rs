//! A cluster's certificates, and servers that use them.

use std::ffi::OsStr;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use hawser_rig::{Ca, Identity, Validity};

use crate::{Role, Server};

pub struct Pki {
    pub ca: Ca,
    /// A kubelet's identity.
    pub client: Identity,
}

impl Default for Pki {
    fn default() -> Self {
        let ca = Ca::new("cluster");
        let client = ca.client("system:node:worker", Some("system:nodes"), Validity::current());
        Self { ca, client }
    }
}

impl Pki {
    /// Returns the `--ca`, `--cert` and `--key` flags with their paths.
    pub fn flags(&self) -> [&OsStr; 6] {
        [
            "--ca".as_ref(),
            self.ca.path().as_ref(),
            "--cert".as_ref(),
            self.client.cert_path.as_ref(),
            "--key".as_ref(),
            self.client.key_path.as_ref(),
        ]
    }

    /// Returns a kubeconfig for `server`, with the given YAML lines in its cluster and user
    /// entries.
    pub fn kubeconfig(server: SocketAddr, cluster: &[String], user: &[String]) -> String {
        let cluster = cluster.join("\n    ");
        let user = user.join("\n    ");
        format!(
            "apiVersion: v1
kind: Config
current-context: node
contexts:
- {{name: decoy, context: {{cluster: decoy, user: decoy}}}}
- {{name: node, context: {{cluster: local, user: kubelet}}}}
clusters:
- {{name: decoy, cluster: {{server: 'https://{server}'}}}}
- name: local
  cluster:
    server: https://{server}
    {cluster}
users:
- {{name: decoy, user: {{}}}}
- name: kubelet
  user:
    {user}
"
        )
    }

    /// Returns a kubeconfig that points to `ca.crt`, `client.crt` and `client.key` under `prefix`.
    pub fn kubeconfig_with_files(server: SocketAddr, prefix: &str) -> String {
        let user = [
            format!("client-certificate: {prefix}client.crt"),
            format!("client-key: {prefix}client.key"),
        ];
        Self::kubeconfig(server, &[format!("certificate-authority: {prefix}ca.crt")], &user)
    }

    /// Writes the files that [`Pki::kubeconfig_with_files`] names.
    pub fn write_files(&self, directory: &Path) {
        fs::write(directory.join("ca.crt"), self.ca.pem()).unwrap();
        fs::write(directory.join("client.crt"), &self.client.cert_pem).unwrap();
        fs::write(directory.join("client.key"), &self.client.key_pem).unwrap();
    }

    /// Gives the server a certificate for its IP address.
    pub fn secure(&self, server: Server) -> Server {
        self.certify(&server, &server.address.ip().to_string(), Validity::current());
        server
    }

    pub fn certify(&self, server: &Server, name: &str, validity: Validity) {
        server.set_tls(Arc::new(self.ca.server(&[name], validity).server_config(Some(&self.ca))));
    }

    /// Starts an apiserver on loopback that lets clients watch Services, as a kubelet may.
    pub fn apiserver(&self) -> Server {
        self.secure(Server::start()).with_role(Role::Apiserver { watchable: Some("services") })
    }

    /// Starts a supervisor on loopback that accepts client certificates and the given
    /// `Authorization` header.
    pub fn supervisor(&self, program: &'static str, authorization: &str) -> Server {
        let ca_bundle = self.ca.pem();
        let authorization = authorization.into();
        self.secure(Server::start()).with_role(Role::Supervisor {
            program,
            ca_bundle,
            authorization,
        })
    }
}
