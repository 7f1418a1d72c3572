//! One HTTP connection to a backend, with every reply bounded.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::{AUTHORIZATION, DATE, HOST, USER_AGENT};
use hyper::http::request::Builder;
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::RootCertStore;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::spawn_local;

use super::body::{BodyLimit, Lines, PROBE_READ_BYTES_MAX, Reply, document_too_long};
use super::disconnect::OnDisconnect;
use super::endpoint::{Endpoint, Keepalive};
use super::error::TransportError;
use super::rate_limit::RateLimited;
use super::tls::{self, TlsErrorSlot, Trust};
use crate::credentials::Credentials;

const HEAD_BYTES_MAX: usize = 32 * 1024;
const ALPN_HTTP1: &[u8] = b"http/1.1";
const ALPN_HTTP2: &[u8] = b"h2";
const AGENT: &str = concat!("hawser/", env!("CARGO_PKG_VERSION"));

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    Http1,
    Http2,
    /// HTTP/2 if the server agrees to it in the TLS handshake, and otherwise HTTP/1.
    Negotiated,
}

pub(crate) struct Http {
    sender: Sender,
    endpoint: Endpoint,
    tls_error: TlsErrorSlot,
    /// This is false from the start of a request until its reply has been read to the end.
    is_idle: bool,
}

impl Http {
    /// Connects with the endpoint's current credentials.
    pub(crate) async fn open(
        endpoint: &Endpoint,
        version: Version,
        on_disconnect: Option<OnDisconnect>,
    ) -> Result<Self, TransportError> {
        let credentials = endpoint.transport.credentials();
        let trust = if endpoint.transport.uses_tls() {
            Some(Trust::Verified(trusted_roots(endpoint, &credentials).await?, &credentials))
        } else {
            None
        };
        Self::open_with(endpoint, version, on_disconnect, trust).await
    }

    /// Connects with TLS, but accepts any certificate and presents none.
    pub(crate) async fn open_unverified(endpoint: &Endpoint) -> Result<Self, TransportError> {
        Self::open_with(endpoint, Version::Http1, None, Some(Trust::Unverified)).await
    }

    /// Without `trust`, the connection is in plain text.
    async fn open_with(
        endpoint: &Endpoint,
        version: Version,
        on_disconnect: Option<OnDisconnect>,
        trust: Option<Trust<'_>>,
    ) -> Result<Self, TransportError> {
        let keepalive =
            if on_disconnect.is_some() { Keepalive::Heartbeats } else { Keepalive::Tcp };
        let tcp = RateLimited::new(endpoint.connect(keepalive).await?);
        let tls_error = TlsErrorSlot::default();
        let protocols: &[&[u8]] = match version {
            Version::Http1 => &[ALPN_HTTP1],
            Version::Http2 => &[ALPN_HTTP2],
            Version::Negotiated => &[ALPN_HTTP2, ALPN_HTTP1],
        };
        let mut version = version;
        let stream: Box<dyn Stream> = match trust {
            Some(trust) => {
                let tls =
                    tls::connect(tcp, endpoint, trust, protocols, Arc::clone(&tls_error)).await?;
                if tls.protocol() == Some(ALPN_HTTP2) {
                    version = Version::Http2;
                }
                Box::new(tls)
            }
            None => Box::new(tcp),
        };
        let sender = handshake(stream, version, on_disconnect)
            .await
            .map_err(|error| classify(&error, &tls_error))?;
        Ok(Self { sender, endpoint: endpoint.clone(), tls_error, is_idle: true })
    }

    /// Starts a request that carries no token.
    pub(crate) fn anonymous(&self, method: &str, path: &str) -> Builder {
        let request = Request::builder().method(method).header(USER_AGENT, AGENT);
        let authority = self.endpoint.authority();
        match self.sender {
            Sender::Http1(_) => request.uri(path).header(HOST, authority),
            Sender::Http2(_) => request.uri(format!("{}://{authority}{path}", self.scheme())),
        }
    }

    /// Starts a `GET` that carries the token, if there is one and the connection is encrypted.
    pub(crate) fn get(&self, path: &str) -> Builder {
        let request = self.anonymous("GET", path);
        let transport = &self.endpoint.transport;
        match &transport.credentials().authorization {
            Some(token) if transport.uses_tls() => request.header(AUTHORIZATION, token),
            _ => request,
        }
    }

    pub(super) fn origin(&self) -> String {
        format!("{}://{}", self.scheme(), self.endpoint.authority())
    }

    /// Sends a request and reads its reply.
    pub(crate) async fn exchange(
        &mut self,
        request: Builder,
        body: Bytes,
        limit: BodyLimit,
    ) -> Result<Reply, TransportError> {
        let began = Instant::now();
        let response = self.send(request, body).await?;
        self.read_reply(response, limit, began).await
    }

    /// Sends a request whose reply is read line by line, as that of a watch is.
    pub(crate) async fn stream(
        &mut self,
        request: Builder,
    ) -> Result<(StatusCode, Lines), TransportError> {
        let response = self.send(request, Bytes::new()).await?;
        Ok((response.status(), Lines::new(response.into_body())))
    }

    pub(super) async fn send(
        &mut self,
        request: Builder,
        body: Bytes,
    ) -> Result<Response<Incoming>, TransportError> {
        let request = request
            .body(Full::new(body))
            .map_err(|error| TransportError::Local(error.to_string()))?;
        self.is_idle = false;
        self.sender.send(request).await.map_err(|error| classify(&error, &self.tls_error))
    }

    pub(super) async fn read_reply(
        &mut self,
        response: Response<Incoming>,
        limit: BodyLimit,
        began: Instant,
    ) -> Result<Reply, TransportError> {
        let (head, mut frames) = response.into_parts();
        if let Some(server_time) = date(&head.headers) {
            self.endpoint.transport.record_server_time(server_time);
        }
        let mut headers = head.headers;
        let mut body = Vec::new();
        let mut length = 0;
        while length <= limit.read_max() {
            let Some(frame) = frames.frame().await else {
                self.is_idle = self.sender.ready().await.is_ok();
                break;
            };
            let frame = frame.map_err(|error| classify(&error, &self.tls_error))?;
            match frame.into_data() {
                Ok(data) => {
                    length += data.len();
                    let room = limit.kept_max() - body.len();
                    body.extend_from_slice(&data[..data.len().min(room)]);
                }
                Err(frame) => headers.extend(frame.into_trailers().unwrap_or_default()),
            }
        }
        if limit == BodyLimit::Document && length > limit.read_max() {
            return Err(document_too_long());
        }
        Ok(Reply { status: head.status, headers, body, latency: began.elapsed() })
    }

    pub(crate) fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub(crate) fn is_reusable(&self) -> bool {
        self.is_idle && !self.sender.is_closed()
    }

    fn scheme(&self) -> &'static str {
        if self.endpoint.transport.uses_tls() { "https" } else { "http" }
    }
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Sender {
    fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::Http2(sender) => sender.is_closed(),
        }
    }

    async fn ready(&mut self) -> hyper::Result<()> {
        match self {
            Self::Http1(sender) => sender.ready().await,
            Self::Http2(sender) => sender.ready().await,
        }
    }

    async fn send(&mut self, request: Request<Full<Bytes>>) -> hyper::Result<Response<Incoming>> {
        self.ready().await?;
        match self {
            Self::Http1(sender) => sender.send_request(request).await,
            Self::Http2(sender) => sender.send_request(request).await,
        }
    }
}

/// The connection runs in a task of its own, which ends when the sender is dropped.
async fn handshake(
    stream: Box<dyn Stream>,
    version: Version,
    on_disconnect: Option<OnDisconnect>,
) -> hyper::Result<Sender> {
    async fn drive(connection: impl Future, on_disconnect: Option<OnDisconnect>) {
        connection.await;
        if let Some(on_disconnect) = on_disconnect {
            on_disconnect.notify();
        }
    }
    let io = TokioIo::new(stream);
    Ok(match version {
        Version::Http1 | Version::Negotiated => {
            let (sender, connection) =
                http1::Builder::new().max_buf_size(HEAD_BYTES_MAX).handshake(io).await?;
            spawn_local(drive(connection.with_upgrades(), on_disconnect));
            Sender::Http1(sender)
        }
        Version::Http2 => {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .max_header_list_size(HEAD_BYTES_MAX as u32)
                .initial_stream_window_size(PROBE_READ_BYTES_MAX as u32);
            let (sender, connection) = builder.handshake(io).await?;
            spawn_local(drive(connection, on_disconnect));
            Sender::Http2(sender)
        }
    })
}

fn date(headers: &HeaderMap) -> Option<SystemTime> {
    httpdate::parse_http_date(headers.get(DATE)?.to_str().ok()?).ok()
}

fn classify(error: &hyper::Error, tls_error: &TlsErrorSlot) -> TransportError {
    if error.is_parse_too_large() {
        return TransportError::HeadersTooLarge { limit_kib: HEAD_BYTES_MAX / 1024 };
    }
    match tls_error.get() {
        Some(tls_error) => TransportError::from_tls(tls_error),
        None => TransportError::from_root_cause(error),
    }
}

/// Returns the CAs to trust. If only a join token's hash of the CA is known, this fetches the CA
/// from the server and checks it against the hash.
async fn trusted_roots(
    endpoint: &Endpoint,
    credentials: &Credentials,
) -> Result<Arc<RootCertStore>, TransportError> {
    if let Some(roots) = credentials.roots.get() {
        return Ok(Arc::clone(roots));
    }
    let mut http = Http::open_unverified(endpoint).await?;
    let request = http.anonymous("GET", "/cacerts");
    let reply = http.exchange(request, Bytes::new(), BodyLimit::Document).await?;
    if !reply.status.is_success() {
        return Err(TransportError::CaUnavailable(reply.status));
    }
    let roots = credentials.ca_hash.as_ref().and_then(|hash| hash.trusted_in(&reply.body));
    let roots = roots.ok_or(TransportError::CaHashMismatch)?;
    Ok(Arc::clone(credentials.roots.get_or_init(|| Arc::new(roots))))
}
