//! The ways of asking one server for the list, best first.

use std::net::SocketAddr;
use std::time::Duration;

use hyper::Uri;
use prost::Message;
use tokio::time::{sleep, timeout};

use super::{LISTED_MAX, Listing, Target, dns, formats};
use crate::judge::Outcome;
use crate::probe::{Link, grpc_call};
use crate::transport::{Endpoint, Http, Version};
use crate::{Address, ProbeKind};

const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints";
const APISERVERS: [&str; 2] = ["/v1-rke2/apiservers", "/v1-k3s/apiservers"];
const MEMBER_LIST: &str = "/etcdserverpb.Cluster/MemberList";

const ANSWER_LIMIT: Duration = Duration::from_secs(10);
/// How long one source is used before the better ones are tried again.
const SESSION_SECONDS: std::ops::Range<u64> = 600..1200;
/// Each list may bring hundreds of new backends to probe, and be logged and saved.
const EVENT_INTERVAL: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// Each answer costs a supervisor two reads of etcd and, with a token, 32 MiB of scrypt.
const SUPERVISOR_POLL_INTERVAL: Duration = Duration::from_secs(30);
const TOKEN_POLL_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Watch(&'static str),
    Get(&'static str),
    Supervisor(&'static str),
    EtcdMembers,
}

pub(super) enum Failure {
    /// This server does not offer it to this identity. Another source may work.
    Denied(String),
    /// The server cannot be asked just now.
    Broken(String),
}

impl From<Outcome> for Failure {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Rejected(cause) => Self::Denied(cause),
            Outcome::Failed(cause) | Outcome::Unasked(cause) => Self::Broken(cause),
            Outcome::Refused => Self::Broken("connection refused".to_owned()),
            _ => Self::Broken("it is too busy".to_owned()),
        }
    }
}

impl Source {
    pub(super) fn of(kind: ProbeKind) -> Vec<Self> {
        let kubernetes =
            [Self::Watch(SLICES), Self::Watch(ENDPOINTS), Self::Get(SLICES), Self::Get(ENDPOINTS)];
        let supervisor = APISERVERS.map(Self::Supervisor);
        match kind {
            ProbeKind::Etcd => vec![Self::EtcdMembers],
            ProbeKind::Supervisor => supervisor.to_vec(),
            _ => [&kubernetes[..], &supervisor].concat(),
        }
    }

    /// Passes on each list until `take` says that it has had enough, or the session is over.
    pub(super) async fn follow(
        self,
        endpoint: Endpoint,
        mut take: impl AsyncFnMut(Listing) -> bool,
    ) -> Result<(), Failure> {
        let session = Duration::from_secs(fastrand::u64(SESSION_SECONDS));
        let (version, interval) = match self {
            Self::Watch(collection) => return watch(&endpoint, collection, session, take).await,
            Self::Get(_) => (Version::Http1, POLL_INTERVAL),
            Self::EtcdMembers => (Version::Http2, POLL_INTERVAL),
            Self::Supervisor(_) if endpoint.credentials().authorization.is_some() => {
                (Version::Http1, TOKEN_POLL_INTERVAL)
            }
            Self::Supervisor(_) => (Version::Http1, SUPERVISOR_POLL_INTERVAL),
        };
        let mut link = Link::for_documents(endpoint, version);
        for _ in 0..=session.as_secs() / interval.as_secs() {
            if !take(within_limit(in_time(self.ask(&mut link)).await?)?).await {
                break;
            }
            sleep(interval.mul_f32(0.8 + 0.4 * fastrand::f32())).await;
            link.drop_if_closed();
        }
        Ok(())
    }

    async fn ask(self, link: &mut Link) -> Result<Listing, Failure> {
        let (path, parse): (_, fn(&[u8]) -> _) = match self {
            // Served from the cache, so a fleet's polls never reach etcd.
            Self::Watch(collection) | Self::Get(collection) => {
                (format!("{collection}/kubernetes?resourceVersion=0"), formats::object)
            }
            Self::Supervisor(path) => (path.to_owned(), formats::apiservers),
            Self::EtcdMembers => return members(link).await,
        };
        let reply = link.get(&path).await?;
        check(&path, reply.status)?;
        parse(&reply.body).map_err(|cause| Failure::Denied(format!("{path}: {cause}")))
    }
}

async fn watch(
    endpoint: &Endpoint,
    collection: &str,
    session: Duration,
    mut take: impl AsyncFnMut(Listing) -> bool,
) -> Result<(), Failure> {
    let seconds = session.as_secs();
    let path = format!(
        "{collection}?watch=true&resourceVersion=0&fieldSelector=metadata.name%3Dkubernetes&timeoutSeconds={seconds}"
    );
    let mut http = in_time(async { Ok(Http::open(endpoint, Version::Http1, None).await?) }).await?;
    let (status, mut lines) = in_time(async { Ok(http.stream(http.get(&path)).await?) }).await?;
    check(collection, status)?;
    // A watch begins with the object as it is, so silence means that there is none.
    let first = timeout(ANSWER_LIMIT / 2, lines.next()).await.unwrap_or(Ok(None))?;
    let mut line =
        Some(first.ok_or_else(|| Failure::Denied(format!("{collection} has no kubernetes")))?);
    let events = async {
        // Once it has worked, an error is no reason to settle for a lesser source.
        let mut failure: fn(String) -> Failure = Failure::Denied;
        while let Some(json) = line {
            let listing =
                formats::event(&json).map_err(|cause| failure(format!("{collection}: {cause}")))?;
            failure = Failure::Broken;
            if let Some(listing) = listing
                && !take(within_limit(listing)?).await
            {
                break;
            }
            sleep(EVENT_INTERVAL).await;
            line = lines.next().await?;
        }
        Ok(())
    };
    timeout(session + ANSWER_LIMIT, events).await.unwrap_or(Ok(()))
}

fn within_limit(listing: Listing) -> Result<Listing, Failure> {
    if listing.servers.len() > LISTED_MAX {
        return Err(Failure::Broken(format!(
            "it lists more than the limit of {LISTED_MAX} servers"
        )));
    }
    Ok(listing)
}

fn check(path: &str, status: hyper::StatusCode) -> Result<(), Failure> {
    let cause = format!("{path} answered {status}");
    match status.as_u16() {
        200 => Ok(()),
        429 | 500.. => Err(Failure::Broken(cause)),
        _ => Err(Failure::Denied(cause)),
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    timeout(ANSWER_LIMIT, work)
        .await
        .unwrap_or_else(|_| Err(Failure::Broken("it did not answer in time".to_owned())))
}

#[derive(Message)]
struct MemberListResponse {
    #[prost(message, repeated, tag = "2")]
    members: Vec<Member>,
}

#[derive(Message)]
struct Member {
    #[prost(string, repeated, tag = "4")]
    client_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    is_learner: bool,
}

async fn members(link: &mut Link) -> Result<Listing, Failure> {
    let response: MemberListResponse = grpc_call(link, MEMBER_LIST, &()).await??;
    let urls = response
        .members
        .iter()
        .filter(|member| !member.is_learner)
        .flat_map(|member| &member.client_urls);
    let targets =
        urls.filter_map(|url| url.parse::<Uri>().ok()?.authority()?.as_str().parse().ok());
    let mut listing = Listing::default();
    for target in targets.take(LISTED_MAX + 1) {
        match target {
            Target::Address(address) => listing.servers.push(address),
            Target::Name(name, port) => {
                // A list with a member missing would drain that member.
                let (ips, _) = dns::resolve(&name)
                    .await
                    .map_err(|cause| Failure::Broken(format!("{name}: {cause}")))?;
                for address in ips.into_iter().map(|ip| SocketAddr::new(ip, port)) {
                    listing.servers.push(address);
                    listing.names.push((address, name.clone()));
                }
            }
        }
    }
    // Another host's loopback address is not this host's.
    let is_local = matches!(link.endpoint.address, Address::Ip(asked) if asked.ip().is_loopback());
    listing
        .servers
        .retain(|server| formats::is_dialable(server) && (is_local || !server.ip().is_loopback()));
    Ok(listing)
}
