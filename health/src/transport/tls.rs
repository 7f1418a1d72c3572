//! TLS to a backend, with its certificate verified against the names that it may have.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::{io, task};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{
    AlertDescription, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::endpoint::{Endpoint, Keepalive};
use super::error::TransportError;
use super::rate_limit::RateLimited;
use super::unverifiable::{self, OfferedP521, UNSUPPORTED_SCHEMES};
use crate::credentials::Credentials;

pub(super) enum Trust<'a> {
    /// The server must be signed by one of these CAs, and is shown these credentials.
    Verified(Arc<RootCertStore>, &'a Credentials),
    /// Any server is accepted, and no credentials are sent. This serves only to fetch the CA that
    /// is then checked against a join token's hash, and to ping the supervisor of an etcd member.
    Unverified,
}

/// Holds the TLS error that ended a connection. In TLS 1.3 a server refuses a client certificate
/// only after the handshake, and the HTTP layers above do not pass the cause on.
pub(super) type TlsErrorSlot = Arc<OnceLock<Error>>;

pub(super) struct Tls {
    stream: TlsStream<RateLimited>,
    error: TlsErrorSlot,
}

/// Performs the handshake, and offers `protocols` by ALPN.
pub(super) async fn connect(
    tcp: RateLimited,
    endpoint: &Endpoint,
    trust: Trust<'_>,
    protocols: &[&[u8]],
    error: TlsErrorSlot,
) -> Result<Tls, TransportError> {
    let (check, credentials) = match trust {
        Trust::Verified(roots, credentials) => (Check::SignedBy(roots), Some(credentials)),
        Trust::Unverified => (Check::Nothing, None),
    };
    let mut names = server_names(endpoint, credentials);
    if names.is_empty() {
        return Err(TransportError::InvalidServerName(endpoint.address.host()));
    }
    let sni = names.remove(0);
    let mut config = client_config(check, names, credentials)
        .map_err(|error| TransportError::Local(error.to_string()))?;
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
    // A probe opens a new connection to see what a new client would, so it makes a full handshake.
    config.resumption = Resumption::disabled();
    let failure = match TlsConnector::from(Arc::new(config)).connect(sni.clone(), tcp).await {
        Ok(stream) => return Ok(Tls { stream, error }),
        Err(error) => TransportError::from_root_cause(&error),
    };
    if matches!(
        failure,
        TransportError::Tls(Error::AlertReceived(AlertDescription::HandshakeFailure))
    ) && let Some(cause) = find_unsupported_key(endpoint, sni).await
    {
        return Err(cause);
    }
    Err(failure)
}

/// A server whose key fits none of our signature schemes ends the handshake without saying why. A
/// second handshake offers more schemes, only to see the certificate. The first cannot offer them,
/// because a server with several certificates might then choose one that we cannot verify.
async fn find_unsupported_key(
    endpoint: &Endpoint,
    sni: ServerName<'static>,
) -> Option<TransportError> {
    let config = client_config(Check::KeyAlgorithm, Vec::new(), None).ok()?;
    let tcp = RateLimited::new(endpoint.connect(Keepalive::Tcp).await.ok()?);
    let error = TlsConnector::from(Arc::new(config)).connect(sni, tcp).await.err()?;
    let error = TransportError::from_root_cause(&error);
    matches!(error, TransportError::CertificateUnverifiable(_)).then_some(error)
}

/// The names of which the server's certificate must have one, in order of preference.
fn server_names(
    endpoint: &Endpoint,
    credentials: Option<&Credentials>,
) -> Vec<ServerName<'static>> {
    let configured = credentials.and_then(|credentials| credentials.server_name.as_deref());
    let host = endpoint.address.host();
    [configured, endpoint.name.as_deref(), Some(&host), endpoint.transport.shared_name()]
        .into_iter()
        .flatten()
        .filter_map(|name| ServerName::try_from(name.to_owned()).ok())
        .collect()
}

fn client_config(
    check: Check,
    other_names: Vec<ServerName<'static>>,
    credentials: Option<&Credentials>,
) -> Result<ClientConfig, Error> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but needs only a C compiler"
    )]
    let mut provider = ring::default_provider();
    if matches!(check, Check::KeyAlgorithm) {
        provider.kx_groups.push(&OfferedP521);
    }
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { check, other_names, algorithms };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(identity) = credentials.and_then(|credentials| credentials.identity.clone()) else {
        return Ok(builder.with_no_client_auth());
    };
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
}

/// What a handshake asks of the server's certificate.
#[derive(Debug)]
enum Check {
    SignedBy(Arc<RootCertStore>),
    Nothing,
    /// The handshake always fails, and its error says whether the key's algorithm is unsupported.
    KeyAlgorithm,
}

/// Verifies as rustls does, but accepts any of several names.
#[derive(Debug)]
struct Verifier {
    check: Check,
    other_names: Vec<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Check::SignedBy(roots) = &self.check {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )
            .map_err(|error| unverifiable::explain(error, certificate, intermediates, roots))?;
            if !self.other_names.iter().any(|name| verify_server_name(&parsed, name).is_ok()) {
                verify_server_name(&parsed, name)?;
            }
        }
        unverifiable::check_key(certificate)?;
        if matches!(self.check, Check::KeyAlgorithm) {
            return Err(Error::HandshakeNotComplete);
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.algorithms.supported_schemes();
        if matches!(self.check, Check::KeyAlgorithm) {
            schemes.extend(UNSUPPORTED_SCHEMES);
        }
        schemes
    }
}

impl Tls {
    /// The protocol that the server chose by ALPN.
    pub(super) fn protocol(&self) -> Option<&[u8]> {
        self.stream.get_ref().1.alpn_protocol()
    }

    /// Reads once after a failed write, to record the alert. A server that refuses the client
    /// certificate closes at once, so a write can fail before the alert has been read.
    fn after_write<T>(
        &mut self,
        cx: &mut Context<'_>,
        result: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if matches!(result, Poll::Ready(Err(_))) {
            let _ = Pin::new(self).poll_read(cx, &mut ReadBuf::new(&mut [0; 1]));
        }
        result
    }
}

impl AsyncRead for Tls {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let result = task::ready!(Pin::new(&mut self.stream).poll_read(cx, buffer));
        if let Err(error) = &result
            && let Some(inner) = error.get_ref()
            && let Some(tls_error) = inner.downcast_ref::<Error>()
        {
            let _ = self.error.set(tls_error.clone());
        }
        Poll::Ready(result)
    }
}

impl AsyncWrite for Tls {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.after_write(cx, result)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let result = Pin::new(&mut self.stream).poll_flush(cx);
        self.after_write(cx, result)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
