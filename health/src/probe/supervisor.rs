//! The `supervisor` probe, for RKE2 and k3s.
//!
//! It never opens `/v1-rke2/connect`: the server would send this node's `kubectl exec` into it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::StatusCode;

use super::connection::Connection;
use super::outcome::by_status;
use crate::backoff::Backoff;
use crate::judge::Outcome;
use crate::transport::TransportError;

const RKE2_PORT: u16 = 9345;
const RKE2_READYZ: &str = "/v1-rke2/readyz";
const K3S_READYZ: &str = "/v1-k3s/readyz";
/// The delay between two uses of a token. Checking its password costs the server 32 MiB of scrypt.
const TOKEN_BACKOFF: Backoff =
    Backoff { initial: Duration::from_secs(2), max: Duration::from_secs(15) };

/// What the probe remembers about one backend across connections.
#[derive(Default)]
pub(super) struct SupervisorProbe {
    /// The readiness path that this server has passed, which shows whether it is RKE2 or k3s.
    known_path: Cell<Option<&'static str>>,
    last_token_use: Cell<Option<TokenSent>>,
}

#[derive(Clone, Copy)]
struct TokenSent {
    at: Instant,
    /// How long after `at` the token may be sent again.
    delay: Duration,
}

/// Any reply passes, whatever its status.
pub(super) async fn heartbeat(connection: &mut Connection) -> Result<Outcome, TransportError> {
    ping(connection).await?;
    Ok(Outcome::Passed)
}

async fn ping(connection: &mut Connection) -> Result<Outcome, TransportError> {
    let reply = connection.exchange(|http| http.anonymous("GET", "/ping"), Bytes::new()).await?;
    Ok(by_status("/ping", &reply))
}

impl SupervisorProbe {
    pub(super) async fn readiness(
        &self,
        connection: &mut Connection,
        path: Option<&str>,
    ) -> Result<Outcome, TransportError> {
        let has_token = connection.endpoint().transport.has_token();
        // A supervisor that has been ready stays ready, so a ping on the same connection is enough.
        // A token is sent only to a server that answers a ping.
        if connection.learnt.has_been_ready || has_token {
            let pinged = ping(connection).await?;
            // The ping may have reopened the connection, which clears `has_been_ready`.
            if connection.learnt.has_been_ready || pinged != Outcome::Passed {
                return Ok(pinged);
            }
        }
        if has_token && !self.try_use_token(Instant::now()) {
            return Ok(Outcome::Throttled);
        }
        let outcome = match path.or(self.known_path.get()) {
            Some(path) => by_status(path, &connection.get(path).await?),
            None => self.try_both_paths(connection).await?,
        };
        if outcome == Outcome::Passed {
            connection.learnt.has_been_ready = true;
            if let Some(TokenSent { at, .. }) = self.last_token_use.get() {
                self.last_token_use.set(Some(TokenSent { at, delay: TOKEN_BACKOFF.initial }));
            }
        }
        Ok(outcome)
    }

    /// Finds out whether the server is RKE2 or k3s. RKE2 answers k3s's path with 404, and k3s
    /// passes RKE2's path on to its apiserver, which may reject the credentials.
    async fn try_both_paths(&self, connection: &mut Connection) -> Result<Outcome, TransportError> {
        let paths = if connection.endpoint().address.port() == RKE2_PORT {
            [RKE2_READYZ, K3S_READYZ]
        } else {
            [K3S_READYZ, RKE2_READYZ]
        };
        let mut first_rejection = None;
        for path in paths {
            let reply = connection.get(path).await?;
            if reply.status == StatusCode::NOT_FOUND {
                continue;
            }
            let outcome = by_status(path, &reply);
            if matches!(outcome, Outcome::Rejected(_)) {
                first_rejection.get_or_insert(outcome);
                continue;
            }
            self.known_path.set(if outcome == Outcome::Passed { Some(path) } else { None });
            return Ok(outcome);
        }
        Ok(first_rejection.unwrap_or_else(|| {
            Outcome::Failed(format!("it has neither {RKE2_READYZ} nor {K3S_READYZ}"))
        }))
    }

    /// Returns whether the token may be sent now, and if so records that it is.
    fn try_use_token(&self, now: Instant) -> bool {
        let delay = match self.last_token_use.get() {
            Some(last) if now < last.at + last.delay => return false,
            Some(last) => TOKEN_BACKOFF.after(last.delay),
            None => TOKEN_BACKOFF.initial,
        };
        self.last_token_use.set(Some(TokenSent { at: now, delay }));
        true
    }
}
