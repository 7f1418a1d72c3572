//! Puts the judge's questions to one backend.

mod apiserver;
mod etcd;
mod link;
mod supervisor;
mod tcp;
mod web;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use hyper::StatusCode;

pub(crate) use self::etcd::call as grpc_call;
pub(crate) use self::link::Link;
use crate::judge::{Outcome, Probe, Test, Tests};
use crate::text::printable;
use crate::transport::{Endpoint, Reply, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ProbeKind {
    /// Only clients' dials count
    None,
    /// A connection is accepted
    Tcp,
    /// An upgrade succeeds, and pings are answered
    Websocket,
    /// A path answers 2xx
    Http,
    /// The same, over TLS
    Https,
    /// A Kubernetes apiserver is ready, and reaches its etcd
    Apiserver,
    /// An RKE2 or k3s supervisor is ready
    Supervisor,
    /// An etcd member has a leader, and answers a read
    Etcd,
}

impl ProbeKind {
    pub fn is_kubernetes(self) -> bool {
        matches!(self, Self::Apiserver | Self::Supervisor | Self::Etcd)
    }

    pub(crate) fn tests(self) -> Tests {
        match self {
            Self::None => Tests::None,
            Self::Tcp => Tests::Connect,
            _ => Tests::Both,
        }
    }

    pub(crate) fn uses_tls(self, has_credentials: bool) -> bool {
        match self {
            Self::None | Self::Tcp | Self::Http => false,
            Self::Websocket | Self::Etcd => has_credentials,
            Self::Https | Self::Apiserver | Self::Supervisor => true,
        }
    }

    /// Not `localhost`, which every kubelet's certificate has from the same CA.
    pub(crate) fn shared_name(self) -> Option<&'static str> {
        matches!(self, Self::Apiserver | Self::Supervisor).then_some("kubernetes.default.svc")
    }
}

pub(crate) struct Prober {
    kind: ProbeKind,
    path: Option<String>,
    pub(crate) endpoint: Endpoint,
    /// Called when an idle connection that is being watched is lost.
    on_loss: Rc<dyn Fn()>,
    /// An idle connection for each test. A probe that finds none opens its own.
    kept: [RefCell<Option<Link>>; 2],
    apiserver: apiserver::Memory,
    supervisor: supervisor::Memory,
}

impl Prober {
    pub(crate) fn new(
        kind: ProbeKind,
        path: Option<String>,
        endpoint: Endpoint,
        on_loss: Rc<dyn Fn()>,
    ) -> Self {
        let (kept, apiserver, supervisor) = Default::default();
        Self { kind, path, endpoint, on_loss, kept, apiserver, supervisor }
    }

    /// The outcome, and how long its slowest exchange took. The caller sets the time limit.
    pub(crate) async fn ask(&self, probe: Probe) -> (Outcome, Option<Duration>) {
        if self.kind == ProbeKind::Tcp {
            return tcp::connect(&self.endpoint).await;
        }
        let kept = &self.kept[probe.test as usize];
        // On a new connection a supervisor would have to check the token again.
        let spares_token = (self.kind, probe.test) == (ProbeKind::Supervisor, Test::Readiness)
            && self.endpoint.credentials().authorization.is_some();
        let fresh = probe.fresh && !spares_token;
        // A kept connection may simply have been closed, so its failure is not the answer.
        if let Some(mut link) = kept.take().filter(|link| !fresh && link.is_current())
            && let Ok(outcome) = self.ask_on(&mut link, probe.test).await
        {
            return conclude(outcome, link, kept);
        }
        let version = if self.kind == ProbeKind::Etcd { Version::Http2 } else { Version::Http1 };
        let on_loss = (probe.test == Test::Heartbeat).then(|| Rc::clone(&self.on_loss));
        let mut link = Link::new(self.endpoint.clone(), version, on_loss);
        match self.ask_on(&mut link, probe.test).await {
            Ok(outcome) => conclude(outcome, link, kept),
            Err(failure) => (made_printable(failure), None),
        }
    }

    /// For `tcp`: holds a connection, whose loss is a hint, until dropped.
    pub(crate) async fn hold(&self) {
        tcp::hold(&self.endpoint, &*self.on_loss).await;
    }

    /// An error is the connection's, where an outcome is the server's answer.
    async fn ask_on(&self, link: &mut Link, test: Test) -> Result<Outcome, Outcome> {
        link.wake();
        let path = self.path.as_deref();
        match (self.kind, test) {
            (ProbeKind::Apiserver, Test::Heartbeat) => {
                apiserver::heartbeat(link, &self.apiserver).await
            }
            (ProbeKind::Apiserver, Test::Readiness) => {
                apiserver::readiness(link, path, &self.apiserver).await
            }
            (ProbeKind::Supervisor, Test::Heartbeat) => {
                supervisor::ping(link).await.map(|_| Outcome::Passed)
            }
            (ProbeKind::Supervisor, Test::Readiness) => {
                supervisor::readiness(link, path, &self.supervisor).await
            }
            (ProbeKind::Etcd, Test::Heartbeat) => etcd::heartbeat(link).await,
            (ProbeKind::Etcd, Test::Readiness) => etcd::readiness(link).await,
            (ProbeKind::Websocket, _) => web::websocket(link, path.unwrap_or("/"), test).await,
            _ => web::http(link, path.unwrap_or("/"), test).await,
        }
    }
}

fn conclude(
    outcome: Outcome,
    mut link: Link,
    kept: &RefCell<Option<Link>>,
) -> (Outcome, Option<Duration>) {
    let latency = link.take_slowest();
    if link.is_open() {
        kept.borrow_mut().get_or_insert(link).rest();
    }
    (made_printable(outcome), latency)
}

/// What a status means for readiness.
fn by_status(what: &str, reply: &Reply) -> Outcome {
    let cause = || answered(what, reply);
    match reply.status {
        status if status.is_success() => Outcome::Passed,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Outcome::Rejected(cause()),
        StatusCode::TOO_MANY_REQUESTS => Outcome::Throttled,
        _ => Outcome::Failed(cause()),
    }
}

/// Without the query, which may hold a password.
fn answered(what: &str, reply: &Reply) -> String {
    format!("{} answered {}", what.split_once('?').map_or(what, |(path, _)| path), reply.status)
}

fn made_printable(mut outcome: Outcome) -> Outcome {
    if let Outcome::Failed(cause)
    | Outcome::Unfit(cause)
    | Outcome::Leaving(cause)
    | Outcome::Rejected(cause)
    | Outcome::Unasked(cause) = &mut outcome
    {
        *cause = printable(cause);
    }
    outcome
}
