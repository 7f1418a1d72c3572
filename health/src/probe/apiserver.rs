//! The `apiserver` probe. Where the identity may not make a request, it falls back to a weaker one.

use std::cell::Cell;

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::ACCEPT;

use super::connection::Connection;
use super::outcome::by_status;
use crate::judge::{Outcome, ReadinessScope};
use crate::transport::{Http, Reply, TransportError, Version};

/// Watches that can be opened as a websocket, for the heartbeat to ping. A kubelet may open the
/// first, and RKE2's controller identity the second. `resourceVersion=0` is served from the cache,
/// so opening one never waits for etcd. Without a timeout, the server would end it within an hour.
const WATCHES: [&str; 2] = [
    "/api/v1/namespaces/default/services?watch=true&resourceVersion=0&timeoutSeconds=86400&fieldSelector=metadata.name%3Dkubernetes",
    "/api/v1/namespaces/default/endpoints?watch=true&resourceVersion=0&timeoutSeconds=86400&fieldSelector=metadata.name%3Dkubernetes",
];
/// After the watches were declined, they are tried again once in this many heartbeats.
const WATCH_RETRY_PERIOD: usize = 300;

/// A kubelet reads its own Lease first. That request shares the priority level of the renewals that
/// keep the Node Ready, whereas the other reads queue behind every kubelet's lists.
const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
/// The body of a read is not used, and it is shortest in protobuf.
const SHORTEST_FORMAT: &str = "application/vnd.kubernetes.protobuf, */*";
/// Reads that go through to etcd, and so hang at once when the server has lost it. The last is for
/// kube-proxy's identity, which may list but not get.
const READS: [&str; 3] = [
    "/api/v1/namespaces/default/services/kubernetes",
    "/api/v1/namespaces/default/endpoints/kubernetes",
    "/api/v1/namespaces/default/services?limit=1&fieldSelector=metadata.name%3Dkubernetes",
];

/// Forbidden reads are tried again once in this many full readiness probes, because rights can change.
const READ_RETRY_PERIOD: u32 = 12;

/// What the probe remembers about one backend across connections.
#[derive(Default)]
pub(super) struct ApiserverProbe {
    /// The index in `WATCHES` to try next. Past their end, it counts heartbeats until the retry.
    next_watch: Cell<usize>,
    readiness_probes: Cell<u32>,
    /// Whether the last readiness probe was rejected.
    was_rejected: Cell<bool>,
}

impl ApiserverProbe {
    pub(super) async fn heartbeat(
        &self,
        connection: &mut Connection,
    ) -> Result<Outcome, TransportError> {
        if connection.is_websocket() {
            connection.ping().await?;
            return Ok(Outcome::Passed);
        }
        // A new connection may be one of several to a server in trouble, so a watch is opened only
        // on a connection that has been kept.
        if connection.is_open() {
            let watch = self.next_watch.get();
            self.next_watch.set((watch + 1) % WATCH_RETRY_PERIOD);
            if let Some(path) = WATCHES.get(watch) {
                let declined = connection.upgrade(path).await?;
                if declined.is_none() {
                    self.next_watch.set(watch);
                }
                return Ok(Outcome::Passed);
            }
        }
        // Go's HTTP server answers this itself, without credentials, flow control or a log line.
        connection.exchange(|http| http.anonymous("OPTIONS", "*"), Bytes::new()).await?;
        Ok(Outcome::Passed)
    }

    /// HTTP/2 compresses the headers, which are most of a probe's bytes. But the server closes such
    /// a connection after a 401, so that each rejected probe would cost it a handshake.
    pub(super) fn readiness_version(&self) -> Version {
        if self.was_rejected.get() { Version::Http1 } else { Version::Negotiated }
    }

    pub(super) async fn readiness(
        &self,
        connection: &mut Connection,
        path: Option<&str>,
        scope: ReadinessScope,
    ) -> Result<Outcome, TransportError> {
        // A path that the operator has chosen is asked every time.
        if path.is_none() && passes_in_part(connection, scope).await? {
            return Ok(Outcome::Passed);
        }
        let outcome = self.full_readiness(connection, path).await?;
        connection.learnt.has_been_ready = outcome == Outcome::Passed;
        let was_rejected = self.was_rejected.replace(matches!(outcome, Outcome::Rejected(_)));
        if was_rejected && outcome == Outcome::Passed {
            // The next connection can use HTTP/2 again.
            connection.close();
        }
        Ok(outcome)
    }

    /// Asks `/readyz`, and then confirms with a read that the server reaches its etcd.
    async fn full_readiness(
        &self,
        connection: &mut Connection,
        path: Option<&str>,
    ) -> Result<Outcome, TransportError> {
        self.readiness_probes.update(|count| (count + 1) % READ_RETRY_PERIOD);
        if self.readiness_probes.get() == 0 {
            connection.learnt.forbidden_reads = 0;
        }
        let path = path.unwrap_or("/readyz");
        let reply = connection.get(path).await?;
        let readyz = by_checks(path, &reply);
        if matches!(readyz, Outcome::Leaving(_)) {
            // A server that is shutting down still counts as serving, unless it answers the read
            // with a failure.
            return match read_through(connection).await {
                Ok(Some(failed @ Outcome::Failed(_))) => Ok(failed),
                _ => Ok(readyz),
            };
        }
        if readyz == Outcome::Passed || reply.status == StatusCode::FORBIDDEN {
            return Ok(read_through(connection).await?.unwrap_or(readyz));
        }
        Ok(readyz)
    }
}

/// Makes the one request that a routine probe needs. That is enough only if it passes, and if the
/// same process has passed the whole test before, which the same connection shows.
async fn passes_in_part(
    connection: &mut Connection,
    scope: ReadinessScope,
) -> Result<bool, TransportError> {
    if !connection.is_open() || !connection.learnt.has_been_ready {
        return Ok(false);
    }
    let has_passed = match scope {
        ReadinessScope::Full => false,
        ReadinessScope::Datastore => read_through(connection).await? == Some(Outcome::Passed),
        ReadinessScope::OwnChecks => connection.get("/readyz").await?.status.is_success(),
    };
    Ok(has_passed && connection.learnt.has_been_ready)
}

/// Makes the first read that the identity may make. Returns `None` if it may make none.
async fn read_through(connection: &mut Connection) -> Result<Option<Outcome>, TransportError> {
    let credentials = connection.endpoint().transport.credentials();
    let lease = credentials.node_name.as_ref().map(|node| format!("{NODE_LEASES}/{node}"));
    let reads = lease.as_deref().into_iter().chain(READS);
    for (index, path) in reads.enumerate().skip(connection.learnt.forbidden_reads) {
        let reply = read(connection, path).await?;
        match reply.status {
            StatusCode::FORBIDDEN => connection.learnt.forbidden_reads = index + 1,
            StatusCode::UNAUTHORIZED => break,
            // The server had to ask etcd to learn that the object does not exist.
            StatusCode::NOT_FOUND => return Ok(Some(Outcome::Passed)),
            _ => return Ok(Some(by_status("the read-through", &reply))),
        }
    }
    Ok(None)
}

/// With `--goaway-chance`, a server closes an HTTP/2 connection after any answer, at random. A read
/// that follows such an answer fails through no fault of the server, so it is made again.
async fn read(connection: &mut Connection, path: &str) -> Result<Reply, TransportError> {
    let request = |http: &Http| http.get(path).header(ACCEPT, SHORTEST_FORMAT);
    let may_be_closing = connection.is_http2();
    match connection.exchange(request, Bytes::new()).await {
        Err(_) if may_be_closing => connection.exchange(request, Bytes::new()).await,
        result => result,
    }
}

/// A failing `/readyz` lists its checks, one on a line, with `[-]` before those that fail.
fn by_checks(path: &str, reply: &Reply) -> Outcome {
    let cause = match by_status(path, reply) {
        Outcome::Failed(cause) => cause,
        outcome => return outcome,
    };
    let body = String::from_utf8_lossy(&reply.body);
    let failing: Vec<_> =
        body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).collect();
    match failing[..] {
        [] => Outcome::Failed(cause),
        ["shutdown"] => Outcome::Leaving("it is shutting down".to_owned()),
        _ => Outcome::Failed(format!("{cause} for {}", failing.join(", "))),
    }
}
