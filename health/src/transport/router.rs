//! Whether a backend is dialled directly or through the egress proxy.

use std::cell::{Cell, RefCell};
use std::collections::{HashSet, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hawser_net::dial::DialOptions;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::warn;

use super::dialer::{Dialer, Opening};
use super::error::{TransportError, is_silence};
use crate::egress::{DialTarget, Egress, Handshake, Proxy, Refusal, Step};
use crate::{Address, Target};

const PROXY_CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a probe waits for the proxy's name. At start, probes begin before it has resolved.
const PROXY_RESOLVE_TIMEOUT: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Is shown each connection to a backend as soon as it is open, with the time that opening it took.
/// Through an egress proxy, that includes opening the tunnel.
pub type ConnectObserver = Rc<dyn Fn(Address, BorrowedFd<'_>, Duration)>;

/// Where a backend's IP address came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AddressOrigin {
    /// It was configured or listed as an address.
    Literal,
    /// This host resolved it from a name that was configured or listed.
    Resolved,
}

impl AddressOrigin {
    /// `name` is the name that resolved to the address, if there is one.
    pub(crate) fn of(name: Option<&str>) -> Self {
        if name.is_some() { Self::Resolved } else { Self::Literal }
    }
}

pub(crate) struct Router {
    egress: Option<Egress>,
    configured: Vec<Target>,
    configured_addresses: HashSet<SocketAddr>,
    /// Whether a configured name is dialled directly. This host resolves no other configured name.
    has_direct_name: bool,
    dialer: Dialer,
    /// The first address is in use, and moves to the back when it fails.
    proxy_addresses: RefCell<VecDeque<SocketAddr>>,
    proxy_resolved: Notify,
    warned_at: Cell<Option<Instant>>,
    observer: RefCell<Option<ConnectObserver>>,
}

impl Router {
    pub(crate) fn new(egress: Option<Egress>, configured: Vec<Target>) -> Self {
        let known = match egress.as_ref().map(|egress| egress.proxy().target()) {
            Some(Target::Address(address)) => VecDeque::from([*address]),
            _ => VecDeque::new(),
        };
        let mut configured_addresses = HashSet::new();
        let mut has_direct_name = false;
        for target in &configured {
            if let Target::Address(address) = target {
                configured_addresses.insert(*address);
            } else if !egress.as_ref().is_some_and(|egress| egress.applies_to(target)) {
                has_direct_name = true;
            }
        }
        Self {
            egress,
            configured,
            configured_addresses,
            has_direct_name,
            dialer: Dialer::default(),
            proxy_addresses: RefCell::new(known),
            proxy_resolved: Notify::new(),
            warned_at: Cell::new(None),
            observer: RefCell::new(None),
        }
    }

    pub(crate) fn with_dial_options(self, options: DialOptions) -> Self {
        Self { dialer: Dialer::new(options), ..self }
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

    /// Records the addresses of `name` if it is the proxy's. The address in use stays in use.
    pub(crate) fn set_resolved(&self, name: &str, ips: &[IpAddr]) {
        let Some(egress) = &self.egress else { return };
        let proxy = egress.proxy().target();
        if proxy.name() != Some(name) {
            return;
        }
        let mut addresses = self.proxy_addresses.borrow_mut();
        let in_use = addresses.front().copied();
        *addresses = ips.iter().map(|&ip| SocketAddr::new(ip, proxy.port())).collect();
        addresses.make_contiguous().sort_by_key(|&address| Some(address) != in_use);
        self.proxy_resolved.notify_waiters();
    }

    pub(crate) fn is_proxied(&self, target: &Target) -> bool {
        self.egress.as_ref().is_some_and(|egress| egress.applies_to(target))
    }

    pub(crate) fn dial_target(&self, backend: Address, origin: AddressOrigin) -> DialTarget {
        let Address::Ip(address) = backend else { return self.through_proxy() };
        let direct = DialTarget { dial: Some(address), proxy: None };
        if self.egress.is_none() || (origin == AddressOrigin::Resolved && self.has_direct_name) {
            return direct;
        }
        // As in RKE2 and k3s, a discovered server takes the route of the first configured one.
        let target = Target::Address(address);
        let is_proxied = match self.configured.first() {
            Some(first) if !self.configured_addresses.contains(&address) => self.is_proxied(first),
            _ => self.is_proxied(&target),
        };
        if is_proxied { self.through_proxy() } else { direct }
    }

    fn through_proxy(&self) -> DialTarget {
        let proxy = self.egress.as_ref().map(Egress::shared_proxy);
        DialTarget { dial: self.proxy_addresses.borrow().front().copied(), proxy }
    }

    pub(super) async fn connect(
        &self,
        backend: Address,
        origin: AddressOrigin,
        opening: Opening,
    ) -> Result<TcpStream, TransportError> {
        if self.dial_target(backend, origin).dial.is_none() {
            let _ = timeout(PROXY_RESOLVE_TIMEOUT, self.proxy_resolved.notified()).await;
        }
        let DialTarget { dial, proxy } = self.dial_target(backend, origin);
        let address = dial.ok_or(TransportError::ProxyUnresolved)?;
        let began = Instant::now();
        let Some(proxy) = proxy else {
            let stream = self.dialer.connect(address, opening).await;
            let stream = stream.map_err(|error| TransportError::from_root_cause(&error))?;
            self.observe(backend, &stream, began);
            return self.send_header(stream, false).await;
        };
        let connected =
            match timeout(PROXY_CONNECT_TIMEOUT, self.dialer.connect(address, Opening::Full)).await
            {
                Ok(connected) => connected,
                Err(_) => Err(ErrorKind::TimedOut.into()),
            };
        let mut stream = match connected {
            Ok(stream) => stream,
            Err(error) => return Err(self.on_proxy_unreachable(proxy, address, error)),
        };
        match open_tunnel(&mut stream, Arc::clone(&proxy), backend).await {
            Ok(()) => {
                self.observe(backend, &stream, began);
                self.send_header(stream, true).await
            }
            Err(Refusal::Refused) => Err(TransportError::Refused),
            Err(refusal) => Err(TransportError::NoTunnel { proxy, refusal }),
        }
    }

    pub(crate) fn set_observer(&self, observer: Option<ConnectObserver>) {
        self.observer.replace(observer);
    }

    fn observe(&self, backend: Address, stream: &TcpStream, began: Instant) {
        if let Some(observer) = &*self.observer.borrow() {
            observer(backend, stream.as_fd(), began.elapsed());
        }
    }

    async fn send_header(
        &self,
        mut stream: TcpStream,
        is_tunnel: bool,
    ) -> Result<TcpStream, TransportError> {
        let sent = self.dialer.send_header(&mut stream, is_tunnel).await;
        sent.map_err(|error| TransportError::from_root_cause(&error))?;
        Ok(stream)
    }

    /// Moves on to the proxy's next address, and warns if the proxy did not answer at all.
    fn on_proxy_unreachable(
        &self,
        proxy: Arc<Proxy>,
        dialled: SocketAddr,
        error: io::Error,
    ) -> TransportError {
        let mut addresses = self.proxy_addresses.borrow_mut();
        if addresses.front() == Some(&dialled) {
            addresses.rotate_left(1);
        }
        let is_silent = is_silence(&error);
        let error = TransportError::ProxyUnreachable { proxy, error };
        // By now every backend's probes are overdue, which the judge treats as a lost uplink. Only
        // this warning tells the operator that the proxy is the cause.
        if is_silent && self.warned_at.get().is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            self.warned_at.set(Some(Instant::now()));
            let reason = error.to_string();
            warn!(
                event = "proxy_silent",
                reason, "{reason}; the backends behind it will seem down"
            );
        }
        error
    }
}

async fn open_tunnel(
    stream: &mut TcpStream,
    proxy: Arc<Proxy>,
    backend: Address,
) -> Result<(), Refusal> {
    let (mut handshake, greeting) = Handshake::begin(proxy, backend);
    let mut step = Step::Send(greeting);
    let mut buffer = [0; 512];
    // The loop is bounded, because the handshake refuses a reply that is too long.
    loop {
        match step {
            // A probe sends first, so bytes that the backend has already sent are dropped.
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

    fn is_proxied(configured: &[&str], origin: AddressOrigin) -> bool {
        let egress = Egress::from_variables(|name| match name {
            "HTTPS_PROXY" => Some("192.0.2.1:3128".to_owned()),
            _ => Some(".direct.example".to_owned()),
        });
        let configured = configured.iter().map(|target| target.parse().unwrap()).collect();
        let backend = SocketAddr::from(([10, 0, 0, 2], 2379)).into();
        Router::new(egress.unwrap(), configured).dial_target(backend, origin).proxy.is_some()
    }

    #[test]
    fn a_listed_server_goes_the_way_of_the_configured_one_even_if_listed_by_name() {
        for origin in [AddressOrigin::Literal, AddressOrigin::Resolved] {
            assert!(is_proxied(&["10.0.0.1:2379"], origin));
            assert!(!is_proxied(&["etcd.direct.example:2379"], origin));
        }
        assert!(!is_proxied(
            &["10.0.0.1:2379", "etcd.direct.example:2379"],
            AddressOrigin::Resolved
        ));
    }
}
