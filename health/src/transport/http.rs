//! One HTTP connection to a backend, with every reply bounded.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::{AUTHORIZATION, DATE, HOST, USER_AGENT};
use hyper::http::request::Builder;
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::RootCertStore;
use tokio::task::spawn_local;

use super::paced::Paced;
use super::tls::{self, Trust, Verdict};
use super::{Endpoint, Stream, Tripwire};
use crate::credentials::Credentials;
use crate::judge::Outcome;

const HEAD_BYTES_MAX: usize = 32 * 1024;
/// A longer body is cut here, and its connection is not used again.
const BODY_BYTES_MAX: usize = 256 * 1024;
/// Of a probe's body. Every backend can have a dozen probes in flight.
const KEPT_BYTES_MAX: usize = 32 * 1024;
/// A list of servers or a CA bundle, of which nothing may be missing.
const DOCUMENT_BYTES_MAX: usize = 1 << 20;
const AGENT: &str = concat!("hawser/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    Http1,
    Http2,
}

pub(crate) struct Http {
    sender: Sender,
    endpoint: Endpoint,
    verdict: Verdict,
    reusable: bool,
    wants_documents: bool,
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    /// With the trailers.
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
    pub(crate) took: Duration,
}

impl Http {
    pub(crate) async fn open(
        endpoint: &Endpoint,
        version: Version,
        tripwire: Option<Tripwire>,
    ) -> Result<Self, Outcome> {
        let credentials = endpoint.credentials();
        let trust = match endpoint.transport.tls {
            true => Some(Trust::Verified(roots(endpoint, &credentials).await?, &credentials)),
            false => None,
        };
        Self::open_with(endpoint, version, tripwire, trust).await
    }

    async fn open_with(
        endpoint: &Endpoint,
        version: Version,
        tripwire: Option<Tripwire>,
        trust: Option<Trust<'_>>,
    ) -> Result<Self, Outcome> {
        let tcp = Paced::new(endpoint.tcp(tripwire.is_some()).await?);
        let verdict = Verdict::default();
        let protocol: &[u8] = if version == Version::Http2 { b"h2" } else { b"http/1.1" };
        let stream: Box<dyn Stream> = match trust {
            Some(trust) => {
                Box::new(tls::connect(tcp, endpoint, trust, protocol, Arc::clone(&verdict)).await?)
            }
            None => Box::new(tcp),
        };
        let sender = handshake(stream, version, tripwire)
            .await
            .map_err(|error| failure(&error, &verdict))?;
        Ok(Self {
            sender,
            endpoint: endpoint.clone(),
            verdict,
            reusable: true,
            wants_documents: false,
        })
    }

    /// From now on a body is kept whole, and one that is too long for that is a failure.
    pub(crate) fn expect_documents(&mut self) {
        self.wants_documents = true;
    }

    /// A request that carries no token.
    pub(crate) fn anonymous(&self, method: &str, path: &str) -> Builder {
        let request = Request::builder().method(method).header(USER_AGENT, AGENT);
        let authority = self.endpoint.authority();
        match self.sender {
            Sender::Http1(_) => request.uri(path).header(HOST, authority),
            Sender::Http2(_) => request.uri(format!("{}://{authority}{path}", self.scheme())),
        }
    }

    pub(crate) fn get(&self, path: &str) -> Builder {
        let request = self.anonymous("GET", path);
        match &self.endpoint.credentials().authorization {
            Some(token) if self.endpoint.transport.tls => request.header(AUTHORIZATION, token),
            _ => request,
        }
    }

    pub(super) fn origin(&self) -> String {
        format!("{}://{}", self.scheme(), self.endpoint.authority())
    }

    pub(crate) async fn exchange(
        &mut self,
        request: Builder,
        body: Bytes,
    ) -> Result<Reply, Outcome> {
        let began = Instant::now();
        let response = self.send(request, body).await?;
        self.finish(response, began).await
    }

    pub(crate) async fn stream(
        &mut self,
        request: Builder,
    ) -> Result<(StatusCode, Lines), Outcome> {
        let response = self.send(request, Bytes::new()).await?;
        Ok((response.status(), Lines { frames: response.into_body(), unread: Vec::new() }))
    }

    pub(super) async fn send(
        &mut self,
        request: Builder,
        body: Bytes,
    ) -> Result<Response<Incoming>, Outcome> {
        let request =
            request.body(Full::new(body)).map_err(|error| Outcome::Unasked(error.to_string()))?;
        self.reusable = false;
        let response = async {
            self.sender.ready().await?;
            match &mut self.sender {
                Sender::Http1(sender) => sender.send_request(request).await,
                Sender::Http2(sender) => sender.send_request(request).await,
            }
        };
        response.await.map_err(|error| failure(&error, &self.verdict))
    }

    pub(super) async fn finish(
        &mut self,
        response: Response<Incoming>,
        began: Instant,
    ) -> Result<Reply, Outcome> {
        let (head, mut frames) = response.into_parts();
        let date = head
            .headers
            .get(DATE)
            .and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        if let Some(date) = date {
            let ahead = SystemTime::now().duration_since(date).map(|ahead| ahead.as_secs() as i64);
            self.endpoint
                .transport
                .clock_ahead
                .set(Some(ahead.unwrap_or_else(|behind| -(behind.duration().as_secs() as i64))));
        }
        let (mut headers, mut body) = (head.headers, Vec::new());
        let (mut length, mut kept_max, mut length_max) = (0, KEPT_BYTES_MAX, BODY_BYTES_MAX);
        if self.wants_documents {
            (kept_max, length_max) = (DOCUMENT_BYTES_MAX, DOCUMENT_BYTES_MAX);
        }
        while length <= length_max {
            let Some(frame) = frames.frame().await else {
                self.reusable = self.sender.ready().await.is_ok();
                break;
            };
            match frame.map_err(|error| failure(&error, &self.verdict))?.into_data() {
                Ok(data) => {
                    length += data.len();
                    body.extend_from_slice(&data[..data.len().min(kept_max - body.len())]);
                }
                Err(frame) => headers.extend(frame.into_trailers().unwrap_or_default()),
            }
        }
        if self.wants_documents && length > length_max {
            return Err(too_long());
        }
        Ok(Reply { status: head.status, headers, body, took: began.elapsed() })
    }

    pub(crate) fn is_reusable(&self) -> bool {
        self.reusable && !self.sender.is_closed()
    }

    fn scheme(&self) -> &'static str {
        if self.endpoint.transport.tls { "https" } else { "http" }
    }
}

/// The lines of a body that may never end.
pub(crate) struct Lines {
    frames: Incoming,
    unread: Vec<u8>,
}

impl Lines {
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<u8>>, Outcome> {
        let mut searched = 0;
        loop {
            let end = self.unread[searched..].iter().position(|&byte| byte == b'\n');
            match end.map(|end| searched + end) {
                Some(end) if end <= DOCUMENT_BYTES_MAX => {
                    return Ok(Some(self.unread.drain(..=end).collect()));
                }
                _ if self.unread.len() > DOCUMENT_BYTES_MAX => return Err(too_long()),
                _ => {}
            }
            searched = self.unread.len();
            let Some(frame) = self.frames.frame().await else { return Ok(None) };
            self.unread.extend(
                frame.map_err(|error| super::failure(&error))?.into_data().unwrap_or_default(),
            );
        }
    }
}

fn too_long() -> Outcome {
    let limit = DOCUMENT_BYTES_MAX >> 20;
    Outcome::Failed(format!("its answer is longer than the limit of {limit} MiB"))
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
}

/// The connection runs in a task of its own, which ends when the sender is dropped.
async fn handshake(
    stream: Box<dyn Stream>,
    version: Version,
    tripwire: Option<Tripwire>,
) -> hyper::Result<Sender> {
    async fn drive(connection: impl Future, tripwire: Option<Tripwire>) {
        connection.await;
        tripwire.inspect(Tripwire::trip);
    }
    let io = TokioIo::new(stream);
    Ok(match version {
        Version::Http1 => {
            let (sender, connection) =
                http1::Builder::new().max_buf_size(HEAD_BYTES_MAX).handshake(io).await?;
            spawn_local(drive(connection.with_upgrades(), tripwire));
            Sender::Http1(sender)
        }
        Version::Http2 => {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .max_header_list_size(HEAD_BYTES_MAX as u32)
                .initial_stream_window_size(BODY_BYTES_MAX as u32);
            let (sender, connection) = builder.handshake(io).await?;
            spawn_local(drive(connection, tripwire));
            Sender::Http2(sender)
        }
    })
}

fn failure(error: &hyper::Error, verdict: &Verdict) -> Outcome {
    if error.is_parse_too_large() {
        let limit = HEAD_BYTES_MAX / 1024;
        return Outcome::Failed(format!("its headers pass the limit of {limit} KiB or 100 fields"));
    }
    verdict.get().map_or_else(|| super::failure(error), tls::failure)
}

/// Whom to trust. With only a token's hash to go by, that is learnt from the server.
async fn roots(
    endpoint: &Endpoint,
    credentials: &Credentials,
) -> Result<Arc<RootCertStore>, Outcome> {
    if let Some(roots) = credentials.roots.get() {
        return Ok(Arc::clone(roots));
    }
    let mut http = Http::open_with(endpoint, Version::Http1, None, Some(Trust::Nobody)).await?;
    http.expect_documents();
    let reply = http.exchange(http.anonymous("GET", "/cacerts"), Bytes::new()).await?;
    if !reply.status.is_success() {
        return Err(Outcome::Failed(format!("/cacerts answered {}", reply.status)));
    }
    let roots = credentials.ca_hash.as_ref().and_then(|hash| hash.trusted_in(&reply.body));
    let roots = roots
        .ok_or_else(|| Outcome::Rejected("its CA does not match the token's hash".to_owned()))?;
    Ok(Arc::clone(credentials.roots.get_or_init(|| Arc::new(roots))))
}
