//! A connection that is opened when it is first needed, kept between requests, and timed.

use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::http::request::Builder;

use crate::credentials::Credentials;
use crate::transport::{
    BodyLimit, Endpoint, Http, NAT_TIMEOUT_MIN, OnDisconnect, Reply, TransportError, Upgrade,
    Version, Websocket,
};

/// A connection that may have been forgotten has this long, and some round trips, to answer.
const SECOND_CONNECTION_MARGIN: Duration = Duration::from_millis(50);
const SECOND_CONNECTION_ROUND_TRIPS: u32 = 3;

/// What a probe has learnt about the server. It is forgotten when the connection is reopened,
/// because another process may be answering then.
#[derive(Default)]
pub(super) struct Learnt {
    /// How many of the `apiserver` probe's reads, counted from the first, are forbidden.
    pub(super) forbidden_reads: usize,
    /// Whether the server has passed the whole readiness test.
    pub(super) has_been_ready: bool,
}

pub(crate) struct Connection {
    endpoint: Endpoint,
    version: Version,
    body_limit: BodyLimit,
    /// The credentials that were current when this was made, to notice when they are replaced.
    credentials: Rc<Credentials>,
    disconnect_callback: Option<Rc<dyn Fn()>>,
    /// The callback, as the task of the current HTTP connection or websocket holds it.
    on_disconnect: Option<OnDisconnect>,
    http: Option<Http>,
    websocket: Option<Websocket>,
    slowest_latency: Option<Duration>,
    last_latency: Duration,
    answered_at: Instant,
    pub(super) learnt: Learnt,
}

impl Connection {
    /// `disconnect_callback` is called if the connection is lost while it is marked idle.
    pub(crate) fn new(
        endpoint: Endpoint,
        version: Version,
        body_limit: BodyLimit,
        disconnect_callback: Option<Rc<dyn Fn()>>,
    ) -> Self {
        Self {
            credentials: endpoint.transport.credentials(),
            endpoint,
            version,
            body_limit,
            disconnect_callback,
            on_disconnect: None,
            http: None,
            websocket: None,
            slowest_latency: None,
            last_latency: Duration::ZERO,
            answered_at: Instant::now(),
            learnt: Learnt::default(),
        }
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub(super) async fn exchange(
        &mut self,
        request: impl FnOnce(&Http) -> Builder,
        body: Bytes,
    ) -> Result<Reply, TransportError> {
        let body_limit = self.body_limit;
        let http = self.http().await?;
        let reply = http.exchange(request(http), body, body_limit).await?;
        self.record_latency(reply.latency);
        Ok(reply)
    }

    pub(crate) async fn get(&mut self, path: &str) -> Result<Reply, TransportError> {
        self.exchange(|http| http.get(path), Bytes::new()).await
    }

    /// Turns the connection into a websocket. Returns the server's reply if it declines.
    pub(super) async fn upgrade(&mut self, path: &str) -> Result<Option<Reply>, TransportError> {
        // The websocket needs a callback of its own: the HTTP connection's task ends with the
        // upgrade, and that must not be reported as a loss.
        let on_disconnect = self.new_on_disconnect();
        match Websocket::upgrade(self.http().await?, path, on_disconnect.clone()).await? {
            Upgrade::Accepted(websocket) => {
                self.http = None;
                self.websocket = Some(websocket);
                self.on_disconnect = on_disconnect;
                Ok(None)
            }
            Upgrade::Declined(reply) => Ok(Some(reply)),
        }
    }

    pub(super) fn is_http2(&self) -> bool {
        self.http.as_ref().is_some_and(Http::is_http2)
    }

    pub(super) fn is_websocket(&self) -> bool {
        self.websocket.is_some()
    }

    /// Pings the websocket, if the connection is one.
    pub(super) async fn ping(&mut self) -> Result<(), TransportError> {
        if let Some(websocket) = &self.websocket {
            let round_trip = websocket.ping().await?;
            self.record_latency(round_trip);
        }
        Ok(())
    }

    pub(super) fn close(&mut self) {
        self.http = None;
        self.websocket = None;
    }

    /// Makes the next request reconnect if the server has hung up, a NAT may have forgotten the
    /// connection, or the credentials have changed.
    pub(crate) fn close_if_stale(&mut self) {
        if !self.is_open() || self.may_be_forgotten() || !self.has_current_credentials() {
            self.credentials = self.endpoint.transport.credentials();
            self.close();
        }
    }

    /// Returns how long to wait for an answer before trying a new connection too, if this one has
    /// carried nothing for so long that a NAT may be dropping its packets.
    pub(super) fn delay_before_second_connection(&self) -> Option<Duration> {
        let timeout = SECOND_CONNECTION_MARGIN + self.last_latency * SECOND_CONNECTION_ROUND_TRIPS;
        if self.may_be_forgotten() { Some(timeout) } else { None }
    }

    fn may_be_forgotten(&self) -> bool {
        let has_keepalives = self.disconnect_callback.is_none();
        !has_keepalives && self.answered_at.elapsed() > NAT_TIMEOUT_MIN
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_websocket() || self.http.as_ref().is_some_and(Http::is_reusable)
    }

    pub(super) fn has_current_credentials(&self) -> bool {
        Rc::ptr_eq(&self.credentials, &self.endpoint.transport.credentials())
    }

    /// Returns the latency of the slowest exchange since the last call.
    pub(super) fn take_slowest_latency(&mut self) -> Option<Duration> {
        self.slowest_latency.take()
    }

    /// From now on, the loss of the connection is reported.
    pub(super) fn mark_idle(&self) {
        if let Some(on_disconnect) = &self.on_disconnect {
            on_disconnect.arm();
        }
    }

    /// From now on, the loss of the connection is not reported, except as a request's error.
    pub(super) fn mark_busy(&self) {
        if let Some(on_disconnect) = &self.on_disconnect {
            on_disconnect.disarm();
        }
    }

    fn record_latency(&mut self, latency: Duration) {
        self.slowest_latency = self.slowest_latency.max(Some(latency));
        self.last_latency = latency;
        self.answered_at = Instant::now();
    }

    fn new_on_disconnect(&self) -> Option<OnDisconnect> {
        self.disconnect_callback.clone().map(OnDisconnect::new)
    }

    /// Returns the HTTP connection, after opening a new one if there is none that can be reused.
    async fn http(&mut self) -> Result<&mut Http, TransportError> {
        if let Some(http) = self.http.take().filter(Http::is_reusable) {
            return Ok(self.http.insert(http));
        }
        self.on_disconnect = self.new_on_disconnect();
        self.learnt = Learnt::default();
        let http = Http::open(&self.endpoint, self.version, self.on_disconnect.clone()).await?;
        Ok(self.http.insert(http))
    }
}

impl Drop for Connection {
    /// Closing a connection on purpose must not be reported as a loss.
    fn drop(&mut self) {
        self.mark_busy();
    }
}
