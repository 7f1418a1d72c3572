//! Whether a backend is dialled directly or through the egress proxy.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::warn;

use super::failure;
use crate::egress::{DialTarget, Egress, Handshake, Proxy, Refusal, Step};
use crate::judge::Outcome;
use crate::{Address, Target, text};

const PROXY_CONNECT_LIMIT: Duration = Duration::from_secs(4);
/// At start, probes are quicker than the lookup of the proxy's name.
const PROXY_RESOLVE_LIMIT: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Router {
    egress: Option<Egress>,
    configured: Vec<Target>,
    /// The one in front is in use.
    proxy_addresses: RefCell<VecDeque<SocketAddr>>,
    proxy_resolved: Notify,
    warned_at: Cell<Option<Instant>>,
}

impl Router {
    pub(crate) fn new(egress: Option<Egress>, configured: Vec<Target>) -> Self {
        let known = match egress.as_ref().map(|egress| egress.proxy().target()) {
            Some(Target::Address(address)) => VecDeque::from([*address]),
            _ => VecDeque::new(),
        };
        Self {
            egress,
            configured,
            proxy_addresses: RefCell::new(known),
            proxy_resolved: Notify::new(),
            warned_at: Cell::new(None),
        }
    }

    /// The names that this host has to resolve itself.
    pub(crate) fn names(&self) -> Vec<String> {
        let direct = self.configured.iter().filter(|target| !self.is_proxied(target));
        let targets = direct.chain(self.egress.as_ref().map(|egress| egress.proxy().target()));
        let mut names: Vec<_> =
            targets.filter_map(|target| Some(target.name()?.to_owned())).collect();
        names.sort();
        names.dedup();
        names
    }

    pub(crate) fn set_resolved(&self, name: &str, ips: &[IpAddr]) {
        if let Some(Target::Name(proxy, port)) =
            self.egress.as_ref().map(|egress| egress.proxy().target())
            && proxy == name
        {
            let mut addresses = self.proxy_addresses.borrow_mut();
            let in_use = addresses.front().copied();
            *addresses = ips.iter().map(|&ip| SocketAddr::new(ip, *port)).collect();
            addresses.make_contiguous().sort_by_key(|&address| Some(address) != in_use);
            self.proxy_resolved.notify_waiters();
        }
    }

    pub(crate) fn is_proxied(&self, target: &Target) -> bool {
        self.egress.as_ref().is_some_and(|egress| egress.applies_to(target))
    }

    /// `resolved`: the address is one of a name's, be that configured or listed.
    pub(crate) fn way(&self, backend: Address, resolved: bool) -> DialTarget {
        let Address::Ip(address) = backend else { return self.through_proxy() };
        let own = Target::Address(address);
        // As in RKE2 and k3s, discovered servers are reached in the way of the configured one.
        let decisive =
            self.configured.first().filter(|_| !self.configured.contains(&own)).unwrap_or(&own);
        // A configured name is resolved here only if it is not proxied.
        let is_direct_name = |target: &Target| target.name().is_some() && !self.is_proxied(target);
        if self.is_proxied(decisive) && !(resolved && self.configured.iter().any(is_direct_name)) {
            self.through_proxy()
        } else {
            DialTarget { dial: Some(address), proxy: None }
        }
    }

    fn through_proxy(&self) -> DialTarget {
        let proxy = self.egress.as_ref().map(Egress::shared_proxy);
        DialTarget { dial: self.proxy_addresses.borrow().front().copied(), proxy }
    }

    pub(super) async fn connect(
        &self,
        backend: Address,
        resolved: bool,
    ) -> Result<TcpStream, Outcome> {
        if self.way(backend, resolved).dial.is_none() {
            let _ = timeout(PROXY_RESOLVE_LIMIT, self.proxy_resolved.notified()).await;
        }
        let (proxy, dial) = match self.way(backend, resolved) {
            DialTarget { dial: Some(address), proxy: None } => {
                return TcpStream::connect(address).await.map_err(|error| failure(&error));
            }
            DialTarget { dial: Some(address), proxy: Some(proxy) } => (proxy, address),
            DialTarget { dial: None, .. } => {
                return Err(Outcome::Unasked("the proxy's name has not resolved".to_owned()));
            }
        };
        let connected = timeout(PROXY_CONNECT_LIMIT, TcpStream::connect(dial))
            .await
            .unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()));
        let mut stream = connected.map_err(|error| self.note_unreachable(&proxy, dial, &error))?;
        match tunnel(&mut stream, Arc::clone(&proxy), backend).await {
            Ok(()) => Ok(stream),
            Err(Refusal::Refused) => Err(Outcome::Refused),
            Err(refusal) if refusal.is_about_the_backend() => {
                Err(Outcome::Failed(format!("{proxy} {refusal}")))
            }
            Err(refusal) => Err(Outcome::Unasked(format!("{proxy} {refusal}"))),
        }
    }

    fn note_unreachable(&self, proxy: &Proxy, dialled: SocketAddr, error: &io::Error) -> Outcome {
        let mut addresses = self.proxy_addresses.borrow_mut();
        if addresses.front() == Some(&dialled) {
            addresses.rotate_left(1);
        }
        let reason = format!("{proxy} is unreachable: {}", text::plain(error));
        if !matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::HostUnreachable) {
            return Outcome::Unasked(reason);
        }
        // By now the judge has heard silence from every backend, and rightly treats it as a lost
        // uplink: a shared failure. Only we know whose it is.
        if self.warned_at.get().is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            self.warned_at.set(Some(Instant::now()));
            warn!(
                event = "proxy_silent",
                reason, "{reason}; the backends behind it will seem down"
            );
        }
        Outcome::Failed(reason)
    }
}

async fn tunnel(
    stream: &mut TcpStream,
    proxy: Arc<Proxy>,
    backend: Address,
) -> Result<(), Refusal> {
    let (mut handshake, greeting) = Handshake::begin(proxy, backend);
    let mut step = Step::Send(greeting);
    let mut buffer = [0; 512];
    // The handshake bounds what it is fed.
    loop {
        match step {
            // Probes speak first, so whatever a backend volunteers is not for them.
            Step::Open { .. } => return Ok(()),
            Step::Send(bytes) => stream.write_all(&bytes).await.map_err(|_| Refusal::Closed)?,
            Step::Receive => {}
        }
        let received = stream.read(&mut buffer).await.unwrap_or(0);
        step = handshake.feed(&buffer[..received])?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_proxied(configured: &[&str], resolved: bool) -> bool {
        let egress = Egress::from_variables(|name| match name {
            "HTTPS_PROXY" => Some("192.0.2.1:3128".to_owned()),
            _ => Some(".direct.example".to_owned()),
        });
        let configured = configured.iter().map(|target| target.parse().unwrap()).collect();
        let backend = SocketAddr::from(([10, 0, 0, 2], 2379)).into();
        Router::new(egress.unwrap(), configured).way(backend, resolved).proxy.is_some()
    }

    #[test]
    fn a_listed_server_goes_the_way_of_the_configured_one_even_if_listed_by_name() {
        for resolved in [false, true] {
            assert!(is_proxied(&["10.0.0.1:2379"], resolved));
            assert!(!is_proxied(&["etcd.direct.example:2379"], resolved));
        }
        assert!(!is_proxied(&["10.0.0.1:2379", "etcd.direct.example:2379"], true));
    }
}
