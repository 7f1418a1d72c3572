//! Reads from the API as the administrator of a k3s server, from a host that has no balancer.

use std::net::SocketAddr;
use std::sync::Arc;

use hawser_rig::{Confinement, Host, Https};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

pub(crate) struct Admin {
    host: Host,
    tls: Arc<ClientConfig>,
}

impl Admin {
    /// Takes the credentials from a `server` that has started, and will connect from `host`.
    pub(crate) fn new(server: &Confinement, host: Host) -> Self {
        let read = |name| server.shell(&format!("cat /var/lib/rancher/k3s/server/tls/{name}"));
        let certificates = |name| -> Vec<CertificateDer<'static>> {
            CertificateDer::pem_slice_iter(read(name).as_bytes()).map(Result::unwrap).collect()
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates("server-ca.crt"));
        let key = PrivateKeyDer::from_pem_slice(read("client-admin.key").as_bytes()).unwrap();
        #[expect(deprecated, reason = "tests need no post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let tls = builder.with_client_auth_cert(certificates("client-admin.crt"), key).unwrap();
        Self { host, tls: Arc::new(tls) }
    }

    /// Returns `None` if the request fails for any reason.
    pub(crate) fn get(&self, server: SocketAddr, path: &str) -> Option<String> {
        let reply = Https::connect(&self.host, server, &self.tls).ok()?.get(path).ok()?;
        reply.is_success().then_some(reply.body)
    }
}
