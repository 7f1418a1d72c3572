//! The `apiserver` probe. Whatever the identity may not do is replaced by the next best thing.

use std::cell::Cell;

use bytes::Bytes;
use hyper::StatusCode;

use super::by_status;
use super::link::Link;
use crate::judge::Outcome;
use crate::transport::Reply;

/// A kubelet may watch the first, and RKE2's controller identity the second. `resourceVersion=0`
/// is served from the cache, so opening one never waits for etcd.
const WATCHES: [&str; 2] = [
    "/api/v1/namespaces/default/services?watch=true&resourceVersion=0&fieldSelector=metadata.name%3Dkubernetes",
    "/api/v1/namespaces/default/endpoints?watch=true&resourceVersion=0&fieldSelector=metadata.name%3Dkubernetes",
];
/// Heartbeats before the watches are tried again.
const WATCH_RETRY_PERIOD: usize = 300;

/// Reads that go through to etcd, and so hang at once when the server has lost it. The list is for
/// kube-proxy's identity, which may not get.
const READS: [&str; 3] = [
    "/api/v1/namespaces/default/services/kubernetes",
    "/api/v1/namespaces/default/endpoints/kubernetes",
    "/api/v1/namespaces/default/services?limit=1&fieldSelector=metadata.name%3Dkubernetes",
];

/// Readiness probes before the forbidden reads are tried again. Rights come and go.
const READ_RETRY_PERIOD: u32 = 12;

#[derive(Default)]
pub(super) struct Memory {
    /// Which of `WATCHES` to try next. Past their end, it counts heartbeats.
    watch: Cell<usize>,
    readiness_probes: Cell<u32>,
}

pub(super) async fn heartbeat(link: &mut Link, memory: &Memory) -> Result<Outcome, Outcome> {
    if link.ping().await? {
        return Ok(Outcome::Passed);
    }
    // A new connection may be one of several to a server in trouble, so only one that has been
    // kept is worth a watch.
    if link.is_open() {
        let watch = memory.watch.get();
        memory.watch.set((watch + 1) % WATCH_RETRY_PERIOD);
        if let Some(path) = WATCHES.get(watch) {
            if link.upgrade(path).await?.is_none() {
                memory.watch.set(watch);
            }
            return Ok(Outcome::Passed);
        }
    }
    // Go's HTTP server answers this itself: no credentials, no flow control, no log line.
    link.exchange(|http| http.anonymous("OPTIONS", "*"), Bytes::new()).await?;
    Ok(Outcome::Passed)
}

pub(super) async fn readiness(
    link: &mut Link,
    path: Option<&str>,
    memory: &Memory,
) -> Result<Outcome, Outcome> {
    memory.readiness_probes.update(|count| (count + 1) % READ_RETRY_PERIOD);
    if memory.readiness_probes.get() == 0 {
        link.progress = 0;
    }
    let path = path.unwrap_or("/readyz");
    let reply = link.get(path).await?;
    let said = by_checks(path, &reply);
    let forbidden = reply.status == StatusCode::FORBIDDEN;
    if !(forbidden || matches!(said, Outcome::Passed | Outcome::Leaving(_))) {
        return Ok(said);
    }
    let is_leaving = matches!(said, Outcome::Leaving(_));
    Ok(match read_through(link).await {
        Ok(Some(failed @ Outcome::Failed(_))) => failed,
        Ok(Some(read)) if !is_leaving => read,
        Err(failure) if !is_leaving => return Err(failure),
        _ => said,
    })
}

/// Nothing if the identity may make none of the reads.
async fn read_through(link: &mut Link) -> Result<Option<Outcome>, Outcome> {
    for (tried, path) in READS.iter().enumerate().skip(link.progress) {
        let reply = link.get(path).await?;
        match reply.status {
            StatusCode::FORBIDDEN => link.progress = tried + 1,
            StatusCode::UNAUTHORIZED => break,
            // etcd was asked to find that out.
            StatusCode::NOT_FOUND => return Ok(Some(Outcome::Passed)),
            _ => return Ok(Some(by_status("the read-through", &reply))),
        }
    }
    Ok(None)
}

/// A failing `/readyz` lists its checks, one on a line, with `[-]` before those that fail.
fn by_checks(path: &str, reply: &Reply) -> Outcome {
    let Outcome::Failed(cause) = by_status(path, reply) else { return by_status(path, reply) };
    let body = String::from_utf8_lossy(&reply.body);
    let failing: Vec<_> =
        body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).collect();
    match failing[..] {
        [] => Outcome::Failed(cause),
        ["shutdown"] => Outcome::Leaving("it is shutting down".to_owned()),
        _ => Outcome::Failed(format!("{cause} for {}", failing.join(", "))),
    }
}
