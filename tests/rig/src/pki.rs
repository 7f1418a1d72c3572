//! Throwaway certificate authorities, and their certificates as files and as rustls settings.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tempfile::TempDir;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, Debug)]
pub struct Validity {
    pub not_before: SystemTime,
    pub not_after: SystemTime,
}

impl Validity {
    /// Both bounds are in days from now, so `days(-60, -30)` expired a month ago.
    pub fn days(from: i32, until: i32) -> Self {
        let day = |offset: i32| {
            let span = DAY * offset.unsigned_abs();
            if offset < 0 { SystemTime::now() - span } else { SystemTime::now() + span }
        };
        Self { not_before: day(from), not_after: day(until) }
    }

    pub fn current() -> Self {
        Self::days(-1, 30)
    }
}

/// A certificate and its key. The files exist until both this value and its [`Ca`] are dropped.
#[derive(Clone)]
pub struct Identity {
    pub cert_pem: String,
    pub key_pem: String,
    pub cert_path: PathBuf,
    pub key_path: PathBuf,
    cert_der: CertificateDer<'static>,
    key_der: Vec<u8>,
    _directory: Arc<TempDir>,
}

impl Identity {
    pub fn der(&self) -> &CertificateDer<'static> {
        &self.cert_der
    }

    /// Returns the certificate and the key in the form that rustls takes.
    pub fn chain_and_key(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (vec![self.cert_der.clone()], PrivateKeyDer::Pkcs8(self.key_der.clone().into()))
    }

    /// Returns server settings that present this certificate. If `clients` is given, the server
    /// requests a certificate from that CA but does not require one, as Kubernetes does.
    pub fn server_config(&self, clients: Option<&Ca>) -> ServerConfig {
        let verifier = match clients {
            Some(ca) => {
                let roots = Arc::new(ca.roots());
                let builder = WebPkiClientVerifier::builder_with_provider(roots, provider());
                builder.allow_unauthenticated().build().expect("a client verifier")
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let (chain, key) = self.chain_and_key();
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports TLS")
            .with_client_cert_verifier(verifier);
        builder.with_single_cert(chain, key).expect("a matching key")
    }
}

pub struct Ca {
    issuer: CertifiedIssuer<'static, KeyPair>,
    path: PathBuf,
    directory: Arc<TempDir>,
}

impl Ca {
    pub fn new(name: &str) -> Self {
        let mut params = params(name, None, &[], Validity::days(-3650, 3650));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let key = KeyPair::generate().expect("generate a key");
        let issuer = CertifiedIssuer::self_signed(params, key).expect("sign a CA");
        let directory = Arc::new(TempDir::with_prefix("hawser-pki-").expect("make a directory"));
        let path = directory.path().join("ca.crt");
        fs::write(&path, issuer.pem()).expect("write the CA");
        Self { issuer, path, directory }
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn der(&self) -> &CertificateDer<'static> {
        self.issuer.der()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add(self.der().clone()).expect("a valid CA");
        roots
    }

    /// Issues a certificate for these DNS names and IP addresses. It is also valid as a client
    /// certificate, which etcd's members need.
    pub fn server(&self, names: &[&str], validity: Validity) -> Identity {
        let mut params = params("server", None, names, validity);
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        self.issue(params)
    }

    /// Issues a client certificate. Kubernetes reads the user from its CN and the group from its O.
    pub fn client(&self, user: &str, group: Option<&str>, validity: Validity) -> Identity {
        self.issue(params(user, group, &[], validity))
    }

    /// Returns client settings that trust only this CA.
    pub fn client_config(&self, identity: Option<&Identity>) -> ClientConfig {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports TLS")
            .with_root_certificates(self.roots());
        match identity.map(Identity::chain_and_key) {
            Some((chain, key)) => {
                builder.with_client_auth_cert(chain, key).expect("a matching key")
            }
            None => builder.with_no_client_auth(),
        }
    }

    fn issue(&self, mut params: CertificateParams) -> Identity {
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        let key = KeyPair::generate().expect("generate a key");
        let cert = params.signed_by(&key, &self.issuer).expect("sign a certificate");
        let stem = self.directory.path().join(format!("{:016x}", fastrand::u64(..)));
        let identity = Identity {
            cert_pem: cert.pem(),
            key_pem: key.serialize_pem(),
            cert_path: stem.with_extension("crt"),
            key_path: stem.with_extension("key"),
            cert_der: cert.der().clone(),
            key_der: key.serialize_der(),
            _directory: Arc::clone(&self.directory),
        };
        fs::write(&identity.cert_path, &identity.cert_pem).expect("write a certificate");
        fs::write(&identity.key_path, &identity.key_pem).expect("write a key");
        identity
    }
}

fn params(
    name: &str,
    group: Option<&str>,
    hosts: &[&str],
    validity: Validity,
) -> CertificateParams {
    let hosts: Vec<String> = hosts.iter().map(|&host| host.to_owned()).collect();
    let mut params = CertificateParams::new(hosts).expect("valid host names");
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    if let Some(group) = group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    params.not_before = validity.not_before.into();
    params.not_after = validity.not_after.into();
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    params
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, which tests do not need")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
