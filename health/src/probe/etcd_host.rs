//! Checks the supervisor on an etcd member's host, as the built-in balancer does.
//!
//! The supervisor's certificate is not verified, because etcd has a CA of its own. No credentials
//! are sent, and the result only orders members whose certificates have been verified.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use crate::transport::{BodyLimit, Endpoint, Fault, Http, TransportError};

const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(3);

/// Reports whether the supervisor at `endpoint` answers, after each ping, until this is dropped.
pub(crate) async fn watch_supervisor(endpoint: Endpoint, report: impl AsyncFn(bool)) {
    let mut kept = None;
    loop {
        match timeout(PING_TIMEOUT, ping(&endpoint, &mut kept)).await {
            Ok(Ok(is_up)) => report(is_up).await,
            Ok(Err(error)) if error.fault() == Fault::Local => {}
            Ok(Err(_)) | Err(_) => report(false).await,
        }
        sleep(PING_INTERVAL.mul_f32(0.85 + 0.3 * fastrand::f32())).await;
    }
}

async fn ping(endpoint: &Endpoint, kept: &mut Option<Http>) -> Result<bool, TransportError> {
    let mut http = match kept.take().filter(Http::is_reusable) {
        Some(http) => http,
        None => Http::open_unverified(endpoint).await?,
    };
    let request = http.anonymous("GET", "/ping");
    let reply = http.exchange(request, Bytes::new(), BodyLimit::Probe).await?;
    *kept = Some(http);
    Ok(reply.status.is_success())
}
