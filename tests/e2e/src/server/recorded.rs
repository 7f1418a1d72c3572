//! What a server recorded.

use hyper::HeaderMap;
use rustls::pki_types::CertificateDer;

use crate::Ending;

#[derive(Clone, Debug, Default)]
pub struct Recorded {
    pub connections: Vec<Connection>,
    pub requests: Vec<Request>,
    /// The number of websocket pings received.
    pub pings: usize,
}

impl Recorded {
    /// Returns the requests for `path`, whatever their query.
    pub fn requests_for(&self, path: &str) -> Vec<&Request> {
        self.requests.iter().filter(|request| request.path == path).collect()
    }

    pub fn connections_of(&self, kind: Kind) -> Vec<&Connection> {
        self.connections.iter().filter(|connection| connection.kind == kind).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Connection {
    pub kind: Kind,
    /// How the peer ended the connection. It is `None` while the connection is open, and stays
    /// `None` if the server ended it or handed it to a test.
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The peer has sent nothing.
    Silent,
    /// The peer sent HTTP or TLS.
    Probe,
    /// A [`Session`](crate::Session) or a [`Link`](crate::Link).
    Traffic,
}

#[derive(Clone, Debug)]
pub struct Request {
    /// An index into [`Recorded::connections`].
    pub connection: usize,
    pub method: String,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub client_certificate: Option<CertificateDer<'static>>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).and_then(|value| value.to_str().ok())
    }

    pub fn is_websocket(&self) -> bool {
        self.header("upgrade").is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket"))
    }
}
