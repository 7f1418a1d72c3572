//! The `supervisor` probe, for RKE2 and k3s.
//!
//! It never opens `/v1-rke2/connect`: the server would send this node's `kubectl exec` into it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::StatusCode;

use super::by_status;
use super::link::Link;
use crate::judge::Outcome;

const RKE2_PORT: u16 = 9345;
const RKE2: &str = "/v1-rke2/readyz";
const K3S: &str = "/v1-k3s/readyz";
/// Checking a password costs the server 32 MiB of scrypt, so a token is used this far apart.
const TOKEN_GAP: Duration = Duration::from_secs(2);
const TOKEN_GAP_MAX: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Memory {
    path: Cell<Option<&'static str>>,
    /// When the token was last used, and how long it then rests.
    token_used: Cell<Option<(Instant, Duration)>>,
}

pub(super) async fn ping(link: &mut Link) -> Result<Outcome, Outcome> {
    let reply = link.exchange(|http| http.anonymous("GET", "/ping"), Bytes::new()).await?;
    Ok(by_status("/ping", &reply))
}

pub(super) async fn readiness(
    link: &mut Link,
    path: Option<&str>,
    memory: &Memory,
) -> Result<Outcome, Outcome> {
    let has_token = link.endpoint.credentials().authorization.is_some();
    // Readiness latches, so a process that has passed once only has to be the same process.
    if link.progress > 0 || has_token {
        let pinged = ping(link).await?;
        if link.progress > 0 || pinged != Outcome::Passed {
            return Ok(pinged);
        }
    }
    if has_token && !memory.spend_token(Instant::now()) {
        return Ok(Outcome::Throttled);
    }
    let outcome = match path.or(memory.path.get()) {
        Some(path) => by_status(path, &link.get(path).await?),
        None => ask_either(link, memory).await?,
    };
    if outcome == Outcome::Passed {
        link.progress = 1;
        memory.token_used.update(|used| used.map(|(at, _)| (at, TOKEN_GAP)));
    }
    Ok(outcome)
}

/// To the other one's path RKE2 says 404, and k3s whatever its apiserver says.
async fn ask_either(link: &mut Link, memory: &Memory) -> Result<Outcome, Outcome> {
    let paths = if link.endpoint.address.port() == RKE2_PORT { [RKE2, K3S] } else { [K3S, RKE2] };
    let mut rejection = None;
    for path in paths {
        let reply = link.get(path).await?;
        match by_status(path, &reply) {
            outcome @ Outcome::Rejected(_) => rejection = rejection.or(Some(outcome)),
            _ if reply.status == StatusCode::NOT_FOUND => {}
            outcome => {
                memory.path.set((outcome == Outcome::Passed).then_some(path));
                return Ok(outcome);
            }
        }
    }
    Ok(rejection.unwrap_or_else(|| Outcome::Failed(format!("it has neither {RKE2} nor {K3S}"))))
}

impl Memory {
    fn spend_token(&self, now: Instant) -> bool {
        let gap = match self.token_used.get() {
            Some((at, gap)) if now < at + gap => return false,
            Some((_, gap)) => (gap * 2).min(TOKEN_GAP_MAX),
            None => TOKEN_GAP,
        };
        self.token_used.set(Some((now, gap)));
        true
    }
}
