//! The `tcp` probe. It sees a host or a listener go, and cannot see a frozen process.

use std::time::{Duration, Instant};

use tokio::io::AsyncReadExt;
use tokio::time::sleep;

use crate::backoff::Backoff;
use crate::judge::Outcome;
use crate::transport::Endpoint;

const REOPEN: Backoff = Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(30) };
/// A greeting is read and dropped. A server that says more than this is hung up on.
const GREETING_BYTES_MAX: u64 = 64 * 1024;

pub(super) async fn connect(endpoint: &Endpoint) -> (Outcome, Option<Duration>) {
    let began = Instant::now();
    match endpoint.tcp(false).await {
        Ok(_) => (Outcome::Passed, Some(began.elapsed())),
        Err(outcome) => (outcome, None),
    }
}

/// Servers close a connection that says nothing, so only a timeout or a reset is a hint.
pub(super) async fn hold(endpoint: &Endpoint, on_loss: &dyn Fn()) {
    let mut wait = REOPEN.initial;
    loop {
        let began = Instant::now();
        if let Ok(stream) = endpoint.tcp(true).await {
            let ended =
                tokio::io::copy(&mut stream.take(GREETING_BYTES_MAX), &mut tokio::io::sink()).await;
            if ended.is_err() {
                on_loss();
            }
        }
        // A server that lets us stay for a while is soon held again.
        wait = if began.elapsed() > wait { REOPEN.initial } else { REOPEN.after(wait) };
        sleep(wait).await;
    }
}
