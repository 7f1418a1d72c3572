//! A program on a node that makes requests through one of the balancers' addresses.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use hawser_e2e::Session;

use crate::node::Node;

pub(crate) const LOOPBACKS: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

pub(crate) struct Client {
    pub(crate) listener: SocketAddr,
    /// It keeps its connection until that fails, as a kubelet does. Otherwise it makes a new one for
    /// each request.
    keeps_connection: bool,
    connection: Option<Connection>,
}

struct Connection {
    session: Session,
    is_through_builtin: bool,
}

/// One request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attempt {
    pub(crate) error: Option<ErrorKind>,
    /// The server at the far end of the connection, if one was ever reached.
    pub(crate) server: Option<SocketAddr>,
    pub(crate) source: Option<SocketAddr>,
    pub(crate) is_new_connection: bool,
    /// This comes from the built-in balancer's own log, and not from what hawser says.
    pub(crate) is_through_builtin: bool,
}

impl Client {
    pub(crate) fn new(listener: SocketAddr, keeps_connection: bool) -> Self {
        Self { listener, keeps_connection, connection: None }
    }

    pub(crate) fn disconnect(&mut self) {
        self.connection = None;
    }

    pub(crate) fn is_connected_through_hawser(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| !connection.is_through_builtin)
    }

    pub(crate) fn request(&mut self, node: &Node, timeout: Duration) -> Attempt {
        let Some(Connection { session, is_through_builtin }) = &mut self.connection else {
            return self.connect(node, timeout);
        };
        session.stream.set_read_timeout(Some(timeout)).unwrap();
        let attempt = Attempt {
            source: session.stream.local_addr().ok(),
            error: session.request().err().map(|error| error.kind()),
            server: Some(session.backend),
            is_new_connection: false,
            is_through_builtin: *is_through_builtin,
        };
        if attempt.error.is_some() {
            self.disconnect();
        }
        attempt
    }

    fn connect(&mut self, node: &Node, timeout: Duration) -> Attempt {
        let builtin = node.balancers.get(&self.listener.port());
        let position = builtin.map_or(0, |builtin| builtin.log_position());
        let stream = node.connect(self.listener, timeout);
        let source = stream.as_ref().ok().and_then(|stream| stream.local_addr().ok());
        let session = stream.and_then(|stream| Session::over_with_timeout(stream, timeout));
        let is_through_builtin = builtin
            .zip(source)
            .is_some_and(|(builtin, source)| builtin.has_accepted_since(position, source));
        let attempt = Attempt {
            error: session.as_ref().err().map(|error| error.kind()),
            server: session.as_ref().ok().map(|session| session.backend),
            source,
            is_new_connection: true,
            is_through_builtin,
        };
        if self.keeps_connection {
            self.connection =
                session.ok().map(|session| Connection { session, is_through_builtin });
        }
        attempt
    }
}
