//! TLS to a backend, with its certificate verified against the names that it may go by.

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
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::Endpoint;
use super::paced::Paced;
use crate::credentials::Credentials;
use crate::judge::Outcome;

pub(super) enum Trust<'a> {
    Verified(Arc<RootCertStore>, &'a Credentials),
    /// Only to fetch the CA that a token's hash is then checked against. Nothing of ours is sent.
    Nobody,
}

/// The TLS error that ended a connection. In TLS 1.3 a server refuses our certificate only after
/// the handshake, and the HTTP layers above do not pass the cause on.
pub(super) type Verdict = Arc<OnceLock<Error>>;

pub(super) struct Tls {
    stream: TlsStream<Paced>,
    verdict: Verdict,
}

pub(super) async fn connect(
    tcp: Paced,
    endpoint: &Endpoint,
    trust: Trust<'_>,
    protocol: &[u8],
    verdict: Verdict,
) -> Result<Tls, Outcome> {
    let (roots, credentials) = match trust {
        Trust::Verified(roots, credentials) => (Some(roots), Some(credentials)),
        Trust::Nobody => (None, None),
    };
    let chosen = credentials.and_then(|credentials| credentials.server_name.as_deref());
    let parse = |name: Option<&str>| ServerName::try_from(name?.to_owned()).ok();
    let host = endpoint.address.host();
    let names = [chosen, endpoint.name.as_deref(), Some(&host), endpoint.transport.shared_name];
    let mut names = names.into_iter().filter_map(parse);
    let first = names
        .next()
        .ok_or_else(|| Outcome::Unasked(format!("{host} is not a name that TLS allows")))?;

    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but needs only a C compiler"
    )]
    let provider = Arc::new(ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { roots, other_names: names.collect(), algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Outcome::Unasked(error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match credentials.and_then(|credentials| credentials.identity.clone()) {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![protocol.to_vec()];
    // A new connection is asked for to see what a new client would.
    config.resumption = Resumption::disabled();
    let stream = TlsConnector::from(Arc::new(config)).connect(first, tcp).await;
    Ok(Tls { stream: stream.map_err(|error| super::failure(&error))?, verdict })
}

pub(super) fn failure(error: &Error) -> Outcome {
    use AlertDescription::{
        AccessDenied, BadCertificate, CertificateExpired, CertificateRequired, CertificateRevoked,
        CertificateUnknown, DecryptError, UnknownCA, UnsupportedCertificate,
    };
    use CertificateError::{ExpiredContext, NotValidYetContext, UnknownIssuer};
    Outcome::Rejected(match error {
        Error::InvalidCertificate(ExpiredContext { .. }) => {
            "its certificate has expired, or this host's clock is wrong".to_owned()
        }
        Error::InvalidCertificate(NotValidYetContext { .. }) => {
            "its certificate is not valid yet, or this host's clock is wrong".to_owned()
        }
        Error::InvalidCertificate(UnknownIssuer | CertificateError::BadSignature) => {
            "its certificate is not signed by our CA".to_owned()
        }
        Error::InvalidCertificate(cause) => format!("its certificate is not trusted: {cause}"),
        Error::AlertReceived(
            alert @ (BadCertificate
            | CertificateExpired
            | CertificateRequired
            | CertificateRevoked
            | CertificateUnknown
            | UnsupportedCertificate
            | UnknownCA
            | AccessDenied
            | DecryptError),
        ) => format!("it does not accept our certificate ({alert:?})"),
        _ => return Outcome::Failed(format!("TLS: {error}")),
    })
}

#[derive(Debug)]
struct Verifier {
    roots: Option<Arc<RootCertStore>>,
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
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if !self.other_names.iter().any(|name| verify_server_name(&certificate, name).is_ok()) {
                verify_server_name(&certificate, name)?;
            }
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
        self.algorithms.supported_schemes()
    }
}

impl Tls {
    /// A refusing server closes at once, so a write can fail before its alert has been read.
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
        if let Some(error) =
            result.as_ref().err().and_then(|error| error.get_ref()?.downcast_ref::<Error>())
        {
            let _ = self.verdict.set(error.clone());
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
