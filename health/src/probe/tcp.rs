//! The `tcp` probe. It detects the loss of a host or a listener, but not a frozen process.

use std::time::{Duration, Instant};

use tokio::io::AsyncReadExt;
use tokio::time::sleep;

use super::outcome::Answer;
use crate::backoff::Backoff;
use crate::judge::Outcome;
use crate::transport::{Endpoint, Keepalive};

const RECONNECT_BACKOFF: Backoff =
    Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(30) };
/// A server's greeting is read and dropped. After this many bytes the connection is closed.
const GREETING_BYTES_MAX: u64 = 64 * 1024;

pub(super) async fn connect(endpoint: &Endpoint) -> Answer {
    let began = Instant::now();
    match endpoint.connect(Keepalive::Slow).await {
        Ok(_) => Answer::new(Outcome::Passed, Some(began.elapsed())),
        Err(error) => Answer::from_error(&error),
    }
}

/// Keeps a connection open, and calls `on_disconnect` when it times out or is reset. An orderly
/// close is not reported, because servers close a connection that sends nothing.
pub(super) async fn watch_connection(endpoint: &Endpoint, on_disconnect: &dyn Fn()) {
    let mut delay = RECONNECT_BACKOFF.initial;
    loop {
        let began = Instant::now();
        if let Ok(stream) = endpoint.connect(Keepalive::Fast).await {
            let ended =
                tokio::io::copy(&mut stream.take(GREETING_BYTES_MAX), &mut tokio::io::sink()).await;
            if ended.is_err() {
                on_disconnect();
            }
        }
        // The delay grows only while the server closes connections soon after accepting them.
        if began.elapsed() > delay {
            delay = RECONNECT_BACKOFF.initial;
        } else {
            delay = RECONNECT_BACKOFF.after(delay);
        }
        sleep(delay).await;
    }
}
