//! One backend, with everything that is needed to open a TCP connection to it.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use super::dialer::Opening;
use super::error::TransportError;
use super::router::{AddressOrigin, Router};
use crate::credentials::{Credentials, Security};
use crate::probe_interval::ProbeInterval;
use crate::{Address, text};

/// A NAT or firewall is taken to remember an idle connection for at least this long. At the default
/// probe interval, keepalives are sent after this time.
pub(crate) const NAT_TIMEOUT_MIN: Duration = Duration::from_secs(25);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long packets may go unacknowledged: this time or this many round trips, whichever is longer.
const ACK_TIMEOUT: Duration = Duration::from_secs(2);
const ACK_TIMEOUT_ROUND_TRIPS: u32 = 16;
/// A heartbeat gets this much longer, which allows for one more retransmission.
const HEARTBEAT_ACK_MARGIN: Duration = Duration::from_secs(1);

/// What the connections to one service's backends have in common.
pub(crate) struct Transport {
    router: Rc<Router>,
    security: Security,
    /// A name that every server of this kind has in its certificate.
    shared_name: Option<&'static str>,
    credentials: RefCell<Rc<Credentials>>,
    clock_ahead: Cell<Option<i64>>,
    probe_interval: ProbeInterval,
}

impl Transport {
    pub(crate) fn new(
        router: Rc<Router>,
        security: Security,
        shared_name: Option<&'static str>,
        credentials: Credentials,
    ) -> Self {
        let credentials = RefCell::new(Rc::new(credentials));
        Self {
            router,
            security,
            shared_name,
            credentials,
            clock_ahead: Cell::new(None),
            probe_interval: ProbeInterval::DEFAULT,
        }
    }

    pub(crate) fn with_probe_interval(self, probe_interval: ProbeInterval) -> Self {
        Self { probe_interval, ..self }
    }

    pub(crate) fn probe_interval(&self) -> ProbeInterval {
        self.probe_interval
    }

    /// Returns a transport that takes the same routes under another identity.
    pub(crate) fn with_credentials(&self, credentials: Credentials) -> Self {
        Self::new(Rc::clone(&self.router), self.security, self.shared_name, credentials)
            .with_probe_interval(self.probe_interval)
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

/// What shows that an idle connection's peer is still there.
#[derive(Clone, Copy)]
pub(super) enum Keepalive {
    /// The connection carries heartbeats, so it needs no keepalives.
    Heartbeats,
    Tcp,
}

impl Endpoint {
    pub(super) async fn connect(&self, keepalive: Keepalive) -> Result<TcpStream, TransportError> {
        let began = Instant::now();
        let origin = AddressOrigin::of(self.name.as_deref());
        let stream = self.transport.router.connect(self.address, origin, Opening::Full).await?;
        set_socket_options(&stream, keepalive, self.transport.probe_interval, began.elapsed())
            .map_err(|error| TransportError::Local(text::plain(&error)))?;
        Ok(stream)
    }

    /// Checks that the backend's kernel answers a SYN. Unless a proxy or a PROXY header needs it,
    /// the handshake is not completed, so the server's process never has a connection to accept.
    pub(crate) async fn check_listener(&self) -> Result<(), TransportError> {
        let origin = AddressOrigin::of(self.name.as_deref());
        self.transport.router.connect(self.address, origin, Opening::Half).await?;
        Ok(())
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
    probe_interval: ProbeInterval,
    round_trip: Duration,
) -> io::Result<()> {
    let ack_timeout = ACK_TIMEOUT.max(round_trip * ACK_TIMEOUT_ROUND_TRIPS);
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    match keepalive {
        Keepalive::Heartbeats => {
            socket.set_tcp_user_timeout(Some(ack_timeout + HEARTBEAT_ACK_MARGIN))
        }
        Keepalive::Tcp => {
            // A long interval does not apply here. If a firewall starts to reject new connections,
            // only a kept one can show that the server hangs, so no NAT may have forgotten it.
            let idle = probe_interval.urgent().scale(NAT_TIMEOUT_MIN);
            socket.set_tcp_keepalive(
                &TcpKeepalive::new().with_time(idle).with_interval(KEEPALIVE_INTERVAL),
            )?;
            // The kernel applies this to requests too, which a short interval must not cut short.
            socket.set_tcp_user_timeout(Some(idle.max(NAT_TIMEOUT_MIN) + ack_timeout))
        }
    }
}
