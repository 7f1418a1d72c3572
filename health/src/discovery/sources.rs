//! The APIs from which one server's list can be had.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::error::ListError;
use super::etcd_members;
use super::formats::{self, FormatError};
use super::listing::{LISTED_MAX, Listing};
use super::peer::DiscoveryPeer;
use super::poll_timer::{PollSchedule, PollTimer};
use crate::probe::{Connection, ProbeKind};
use crate::transport::{BodyLimit, Endpoint, Http, Version};

const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints";
const APISERVERS: [&str; 2] = ["/v1-rke2/apiservers", "/v1-k3s/apiservers"];

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A watch begins with the object as it is, so silence for this long means that there is none.
const FIRST_EVENT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long one source is used before the better ones are tried again.
const SESSION_SECONDS: Range<u64> = 1800..3600;
/// Events are paced, because each may bring hundreds of backends to probe, and is logged and saved.
const EVENT_INTERVAL: Duration = Duration::from_millis(100);
/// An apiserver audits every poll, and closes a connection that has been idle for 90 s.
const APISERVER_POLLS: PollSchedule = PollSchedule {
    after_change: Duration::from_secs(10),
    polls_after_change: 6,
    settled: Duration::from_secs(70),
    jitter: 0.2,
};
const ETCD_POLLS: PollSchedule = PollSchedule::fixed(Duration::from_secs(10));
/// Each answer costs a supervisor two reads of etcd and, with a token, 32 MiB of scrypt.
const SUPERVISOR_POLLS: PollSchedule = PollSchedule::fixed(Duration::from_secs(30));
const TOKEN_POLLS: PollSchedule = PollSchedule::fixed(Duration::from_secs(300));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// A watch of the `kubernetes` object in this collection.
    Watch(&'static str),
    /// A poll of the `kubernetes` object in this collection.
    Get(&'static str),
    /// A poll of this path on a supervisor.
    Supervisor(&'static str),
    EtcdMembers,
}

impl Source {
    /// The sources that this kind of server offers, best first.
    pub(super) fn offered_by(kind: ProbeKind) -> Vec<Self> {
        let kubernetes =
            [Self::Watch(SLICES), Self::Watch(ENDPOINTS), Self::Get(SLICES), Self::Get(ENDPOINTS)];
        let supervisor = APISERVERS.map(Self::Supervisor);
        match kind {
            ProbeKind::Etcd => vec![Self::EtcdMembers],
            ProbeKind::Supervisor => supervisor.to_vec(),
            _ => [&kubernetes[..], &supervisor].concat(),
        }
    }

    /// Passes each list to `on_list`, until that breaks or the session is over.
    pub(super) async fn follow(
        self,
        endpoint: Endpoint,
        peers: watch::Receiver<Vec<DiscoveryPeer>>,
        mut on_list: impl AsyncFnMut(Listing) -> ControlFlow<()>,
    ) -> Result<(), ListError> {
        let interval = endpoint.transport.probe_interval();
        let session = interval.scale(Duration::from_secs(fastrand::u64(SESSION_SECONDS)));
        let (version, schedule) = match self {
            Self::Watch(collection) => return watch(&endpoint, collection, session, on_list).await,
            Self::Get(_) => (Version::Http1, APISERVER_POLLS),
            Self::EtcdMembers => (Version::Http2, ETCD_POLLS),
            Self::Supervisor(_) if endpoint.transport.has_token() => (Version::Http1, TOKEN_POLLS),
            Self::Supervisor(_) => (Version::Http1, SUPERVISOR_POLLS),
        };
        let mut connection = Connection::new(endpoint, version, BodyLimit::Document, None);
        let mut timer = PollTimer::new(schedule, interval, peers);
        let ends_at = Instant::now() + session;
        while Instant::now() < ends_at {
            let listing = with_timeout(self.poll(&mut connection)).await??;
            check_length(&listing)?;
            if on_list(listing).await.is_break() {
                break;
            }
            timer.wait().await;
            connection.close_if_stale();
        }
        Ok(())
    }

    async fn poll(self, connection: &mut Connection) -> Result<Listing, ListError> {
        match self {
            Self::Watch(collection) | Self::Get(collection) => {
                // `resourceVersion=0` is served from the cache, so a fleet's polls never reach etcd.
                let path = format!("{collection}/kubernetes?resourceVersion=0");
                get(connection, path, formats::object).await
            }
            Self::Supervisor(path) => get(connection, path.to_owned(), formats::apiservers).await,
            Self::EtcdMembers => etcd_members::fetch(connection).await,
        }
    }
}

async fn get(
    connection: &mut Connection,
    path: String,
    parse: fn(&[u8]) -> Result<Listing, FormatError>,
) -> Result<Listing, ListError> {
    let reply = connection.get(&path).await?;
    check_status(&path, reply.status)?;
    parse(&reply.body).map_err(|error| ListError::NotAList { path, error })
}

async fn watch(
    endpoint: &Endpoint,
    collection: &'static str,
    session: Duration,
    mut on_list: impl AsyncFnMut(Listing) -> ControlFlow<()>,
) -> Result<(), ListError> {
    let seconds = session.as_secs();
    let path = format!(
        "{collection}?watch=true&resourceVersion=0&fieldSelector=metadata.name%3Dkubernetes&timeoutSeconds={seconds}"
    );
    let mut http = with_timeout(Http::open(endpoint, Version::Http1, None)).await??;
    let (status, mut lines) = with_timeout(http.stream(http.get(&path))).await??;
    check_status(collection, status)?;
    let first = timeout(FIRST_EVENT_TIMEOUT, lines.next()).await.unwrap_or(Ok(None))?;
    let first = first.ok_or(ListError::NoKubernetesObject { collection })?;
    let mut event = formats::event(&first)
        .map_err(|error| ListError::NotAList { path: collection.to_owned(), error })?;
    let events = async {
        loop {
            if let Some(listing) = event {
                check_length(&listing)?;
                if on_list(listing).await.is_break() {
                    return Ok(());
                }
            }
            sleep(EVENT_INTERVAL).await;
            let Some(line) = lines.next().await? else { return Ok(()) };
            // The watch has worked, so this error is no reason to fall back to a worse source.
            event = formats::event(&line)
                .map_err(|error| ListError::WatchFailed { collection, error })?;
        }
    };
    timeout(session + REQUEST_TIMEOUT, events).await.unwrap_or(Ok(()))
}

fn check_length(listing: &Listing) -> Result<(), ListError> {
    if listing.servers.len() > LISTED_MAX {
        return Err(ListError::TooManyServers);
    }
    Ok(())
}

fn check_status(path: &str, status: StatusCode) -> Result<(), ListError> {
    if status != StatusCode::OK {
        return Err(ListError::Status { path: path.to_owned(), status });
    }
    Ok(())
}

async fn with_timeout<T>(request: impl Future<Output = T>) -> Result<T, ListError> {
    timeout(REQUEST_TIMEOUT, request).await.map_err(|_| ListError::Timeout)
}
