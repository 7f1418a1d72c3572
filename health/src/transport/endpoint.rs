//! One backend, with everything that is needed to open a TCP connection to it.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use super::error::TransportError;
use super::router::{AddressOrigin, Router};
use crate::credentials::{Credentials, Security};
use crate::{Address, text};

const KEEPALIVE_IDLE_FAST: Duration = Duration::from_secs(1);
const KEEPALIVE_IDLE_SLOW: Duration = Duration::from_secs(15);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long packets may go unacknowledged: this time or this many round trips, whichever is longer.
const ACK_TIMEOUT: Duration = Duration::from_secs(2);
const ACK_TIMEOUT_ROUND_TRIPS: u32 = 16;

/// What the connections to one service's backends have in common.
pub(crate) struct Transport {
    router: Rc<Router>,
    security: Security,
    /// A name that every server of this kind has in its certificate.
    shared_name: Option<&'static str>,
    credentials: RefCell<Rc<Credentials>>,
    clock_ahead: Cell<Option<i64>>,
}

impl Transport {
    pub(crate) fn new(
        router: Rc<Router>,
        security: Security,
        shared_name: Option<&'static str>,
        credentials: Credentials,
    ) -> Self {
        let credentials = RefCell::new(Rc::new(credentials));
        Self { router, security, shared_name, credentials, clock_ahead: Cell::new(None) }
    }

    /// Returns a transport that takes the same routes under another identity.
    pub(crate) fn with_credentials(&self, credentials: Credentials) -> Self {
        Self::new(Rc::clone(&self.router), self.security, self.shared_name, credentials)
    }

    pub(crate) fn credentials(&self) -> Rc<Credentials> {
        Rc::clone(&self.credentials.borrow())
    }

    pub(crate) fn set_credentials(&self, credentials: Credentials) {
        self.credentials.replace(Rc::new(credentials));
    }

    /// Whether requests carry a token, which costs a supervisor much more than a certificate.
    pub(crate) fn has_token(&self) -> bool {
        self.credentials.borrow().authorization.is_some()
    }

    /// How many seconds this host's clock is ahead of the `Date` of the last reply that had one.
    pub(crate) fn clock_ahead(&self) -> Option<i64> {
        self.clock_ahead.get()
    }

    pub(super) fn record_server_time(&self, server_time: SystemTime) {
        let seconds = match SystemTime::now().duration_since(server_time) {
            Ok(ahead) => ahead.as_secs() as i64,
            Err(behind) => -(behind.duration().as_secs() as i64),
        };
        self.clock_ahead.set(Some(seconds));
    }

    pub(super) fn uses_tls(&self) -> bool {
        self.security == Security::Tls
    }

    pub(super) fn shared_name(&self) -> Option<&'static str> {
        self.shared_name
    }
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) address: Address,
    /// The name that resolved to the address, if there is one.
    pub(crate) name: Option<String>,
    pub(crate) transport: Rc<Transport>,
}

/// How soon TCP keepalive notices that an idle connection's peer has gone.
#[derive(Clone, Copy)]
pub(crate) enum Keepalive {
    /// The loss is noticed within seconds. The server's kernel answers, so its process does no work.
    Fast,
    Slow,
}

impl Endpoint {
    pub(crate) async fn connect(&self, keepalive: Keepalive) -> Result<TcpStream, TransportError> {
        let began = Instant::now();
        let origin = AddressOrigin::of(self.name.as_deref());
        let stream = self.transport.router.connect(self.address, origin).await?;
        set_socket_options(&stream, keepalive, began.elapsed())
            .map_err(|error| TransportError::Local(text::plain(&error)))?;
        Ok(stream)
    }

    /// The `HOST:PORT` that HTTP requests name.
    pub(super) fn authority(&self) -> String {
        match &self.name {
            Some(name) => format!("{name}:{}", self.address.port()),
            None => self.address.to_string(),
        }
    }
}

fn set_socket_options(
    stream: &TcpStream,
    keepalive: Keepalive,
    round_trip: Duration,
) -> io::Result<()> {
    let idle = match keepalive {
        Keepalive::Fast => KEEPALIVE_IDLE_FAST,
        Keepalive::Slow => KEEPALIVE_IDLE_SLOW,
    };
    let ack_timeout = ACK_TIMEOUT.max(round_trip * ACK_TIMEOUT_ROUND_TRIPS);
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(idle).with_interval(KEEPALIVE_INTERVAL),
    )?;
    socket.set_tcp_user_timeout(Some(idle + ack_timeout))
}
