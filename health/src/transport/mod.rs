//! Connections from the health thread to a backend. A failure here is already a probe's outcome.

mod http;
mod paced;
mod route;
mod tls;
mod websocket;

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub(crate) use self::http::{Http, Reply, Version};
pub(crate) use self::route::Router;
pub(crate) use self::websocket::Websocket;
use crate::credentials::Credentials;
use crate::judge::Outcome;
use crate::{Address, text};

const KEEPALIVE_WATCHED: Duration = Duration::from_secs(1);
const KEEPALIVE_OTHERWISE: Duration = Duration::from_secs(15);
/// How long a probe connection's packets may go unacknowledged, on a quick link.
const UNACKNOWLEDGED_MAX: Duration = Duration::from_secs(2);
const UNACKNOWLEDGED_ROUND_TRIPS_MAX: u32 = 16;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// How one service's backends are reached.
pub(crate) struct Transport {
    pub(crate) router: Rc<Router>,
    pub(crate) tls: bool,
    /// A name that every server of this kind has in its certificate.
    pub(crate) shared_name: Option<&'static str>,
    pub(crate) credentials: RefCell<Rc<Credentials>>,
    /// In seconds, by the last reply that had a date.
    pub(crate) clock_ahead: Cell<Option<i64>>,
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) address: Address,
    /// The configured name that resolved to the address.
    pub(crate) name: Option<String>,
    pub(crate) transport: Rc<Transport>,
}

/// Called when an idle connection ends by itself.
#[derive(Clone)]
pub(crate) struct Tripwire {
    armed: Rc<Cell<bool>>,
    on_loss: Rc<dyn Fn()>,
}

impl Tripwire {
    pub(crate) fn new(on_loss: Rc<dyn Fn()>) -> Self {
        Self { armed: Rc::default(), on_loss }
    }

    pub(crate) fn set_armed(&self, armed: bool) {
        self.armed.set(armed);
    }

    fn trip(&self) {
        if self.armed.take() {
            (self.on_loss)();
        }
    }
}

impl Endpoint {
    pub(crate) fn credentials(&self) -> Rc<Credentials> {
        Rc::clone(&self.transport.credentials.borrow())
    }

    /// A `watched` connection notices within seconds that its host is gone, at no cost to it.
    pub(crate) async fn tcp(&self, watched: bool) -> Result<TcpStream, Outcome> {
        let began = Instant::now();
        let stream = self.transport.router.connect(self.address, self.name.is_some()).await?;
        let idle = if watched { KEEPALIVE_WATCHED } else { KEEPALIVE_OTHERWISE };
        let limit = idle + UNACKNOWLEDGED_MAX.max(began.elapsed() * UNACKNOWLEDGED_ROUND_TRIPS_MAX);
        let socket = SockRef::from(&stream);
        let keepalive = TcpKeepalive::new().with_time(idle).with_interval(KEEPALIVE_WATCHED);
        (socket.set_tcp_nodelay(true))
            .and_then(|()| socket.set_tcp_keepalive(&keepalive))
            .and_then(|()| socket.set_tcp_user_timeout(Some(limit)))
            .map_err(|error| Outcome::Unasked(text::plain(&error)))?;
        Ok(stream)
    }

    /// `host:port` for HTTP.
    fn authority(&self) -> String {
        match &self.name {
            Some(name) => format!("{name}:{}", self.address.port()),
            None => self.address.to_string(),
        }
    }
}

/// Says whose fault an error is, by its root cause.
fn failure(error: &(dyn Error + 'static)) -> Outcome {
    let causes =
        std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
            // `source` would skip the error that it wraps.
            Some(error) => error.get_ref().map(|inner| inner as &(dyn Error + 'static)),
            None => error.source(),
        });
    let root = causes.last().unwrap_or(error);
    if let Some(error) = root.downcast_ref::<rustls::Error>() {
        return tls::failure(error);
    }
    let Some(error) = root.downcast_ref::<io::Error>() else {
        return Outcome::Failed(root.to_string());
    };
    match Errno::from_io_error(error) {
        Some(Errno::CONNREFUSED) => Outcome::Refused,
        Some(
            Errno::MFILE
            | Errno::NFILE
            | Errno::NOMEM
            | Errno::NOBUFS
            | Errno::NOSPC
            | Errno::ADDRNOTAVAIL,
        ) => Outcome::Unasked(text::plain(error)),
        _ if error.kind() == io::ErrorKind::UnexpectedEof => {
            Outcome::Failed("connection closed".to_owned())
        }
        _ => Outcome::Failed(text::plain(error)),
    }
}
