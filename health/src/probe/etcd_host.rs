//! Checks the supervisor on an etcd member's host, as the built-in balancer does.
//!
//! The supervisor's certificate is not verified, because etcd has a CA of its own. No credentials
//! are sent, and the result only orders members whose certificates have been verified.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use crate::transport::{BodyLimit, Endpoint, Fault, Http, TransportError};

const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const KEPT_CONNECTION_TIMEOUT: Duration = Duration::from_secs(2);

/// Reports whether the supervisor at `endpoint` answers, after each ping, until this is dropped.
pub(crate) async fn watch_supervisor(endpoint: Endpoint, report: impl AsyncFn(bool)) {
    let mut kept = None;
    let interval = endpoint.transport.probe_interval();
    loop {
        let mut is_up = false;
        match timeout(PING_TIMEOUT, ping(&endpoint, &mut kept)).await {
            Ok(Ok(has_passed)) => {
                is_up = has_passed;
                report(is_up).await;
            }
            Ok(Err(error)) if error.fault() == Fault::Local => {}
            Ok(Err(_)) | Err(_) => report(false).await,
        }
        // The choice between two etcd clusters depends on which supervisors stop and start. So a
        // long interval applies only while this one is up and its connection stays open.
        let factor = 0.85 + 0.3 * fastrand::f32();
        let due_at = Instant::now() + interval.scale(PING_INTERVAL).mul_f32(factor);
        loop {
            sleep(interval.urgent().scale(PING_INTERVAL).mul_f32(factor)).await;
            if Instant::now() >= due_at || !is_up || !kept.as_ref().is_some_and(Http::is_reusable) {
                break;
            }
        }
    }
}

async fn ping(endpoint: &Endpoint, kept: &mut Option<Http>) -> Result<bool, TransportError> {
    // A NAT may have forgotten the kept connection, so it gets only a part of the time.
    if let Some(http) = kept.take().filter(Http::is_reusable)
        && let Ok(Ok(is_up)) = timeout(KEPT_CONNECTION_TIMEOUT, ping_on(http, kept)).await
    {
        return Ok(is_up);
    }
    ping_on(Http::open_unverified(endpoint).await?, kept).await
}

async fn ping_on(mut http: Http, kept: &mut Option<Http>) -> Result<bool, TransportError> {
    let request = http.anonymous("GET", "/ping");
    let reply = http.exchange(request, Bytes::new(), BodyLimit::Probe).await?;
    *kept = Some(http);
    Ok(reply.status.is_success())
}
