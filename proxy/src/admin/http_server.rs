//! Serves `/metrics`, `/livez` and `/readyz` on the `--metrics` address. No route changes anything.

use std::rc::Rc;
use std::time::Duration;

use hawser_health::judge::{Standing, State};
use hawser_net::Eligibility;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, VARY};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::metrics_listener::MetricsListener;
use super::snapshot::{ServiceSnapshot, Snapshot, SnapshotSource};
use super::{accept_loop, gzip, metrics, unprotected};
use crate::liveness;

/// This limits the whole connection.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const HEAD_BYTES_MAX: usize = 16 * 1024;

type Page = (StatusCode, String);

/// Runs until it is dropped.
pub(super) async fn run(listener: Rc<MetricsListener>, snapshots: Rc<SnapshotSource>) {
    let listener = listener.wait_until_open().await;
    let accept = async || {
        let (stream, _) = listener.accept().await?;
        Ok(stream)
    };
    let serve = |stream| {
        let snapshots = Rc::clone(&snapshots);
        serve_connection(stream, async move |path: &str| page(path, &snapshots).await)
    };
    accept_loop::run(accept, serve).await;
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    page: impl AsyncFn(&str) -> Page,
) {
    let respond = async |request: Request<Incoming>| {
        let (status, body) = match *request.method() {
            Method::GET | Method::HEAD => page(request.uri().path()).await,
            _ => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".to_owned()),
        };
        let response = Response::builder()
            .status(status)
            .header(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)
            .header(VARY, "accept-encoding");
        if request.uri().path() == "/metrics" && gzip::is_accepted(request.headers()) {
            let body = gzip::compress(body.as_bytes()).await;
            return response.header(CONTENT_ENCODING, "gzip").body(Full::from(body));
        }
        response.body(Full::<Bytes>::from(body))
    };
    // Each connection gets one request, so the limit on accepts is also a limit on requests.
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).half_close(true).max_buf_size(HEAD_BYTES_MAX);
    let connection = builder.serve_connection(TokioIo::new(stream), service_fn(respond));
    let _ = timeout(CLIENT_TIMEOUT, connection).await;
}

async fn page(path: &str, snapshots: &SnapshotSource) -> Page {
    match path {
        "/metrics" => (StatusCode::OK, metrics::encode(&snapshots.take().await)),
        "/livez" if liveness::all_workers_respond(snapshots.pool()).await => ok(),
        "/livez" => (StatusCode::SERVICE_UNAVAILABLE, "a worker is stuck\n".to_owned()),
        "/readyz" => readiness(&snapshots.take().await),
        _ => (StatusCode::NOT_FOUND, "try /metrics, /livez or /readyz\n".to_owned()),
    }
}

fn ok() -> Page {
    (StatusCode::OK, "ok\n".to_owned())
}

fn readiness(snapshot: &Snapshot) -> Page {
    let mut problems = String::new();
    for summary in unprotected::summarize(&snapshot.unprotected) {
        problems += &format!("unprotected: {}\n", summary.text);
    }
    for service in &snapshot.services {
        if let Some(problem) = readiness_problem(service) {
            problems += &format!("{} {problem}\n", service.info.name);
        }
    }
    if problems.is_empty() { ok() } else { (StatusCode::SERVICE_UNAVAILABLE, problems) }
}

fn readiness_problem(service: &ServiceSnapshot) -> Option<&'static str> {
    // A backend whose state is unknown is usable, but it has not shown that it is ready.
    let is_ready = |standing: &Standing| {
        standing.eligibility() == Eligibility::Usable && standing.state != State::Unknown
    };
    if !service.health.backends.iter().any(|backend| is_ready(&backend.standing)) {
        Some("has no ready backend")
    } else if service.ports.iter().any(|port| !port.listening) {
        Some("is not listening")
    } else {
        None
    }
}

#[cfg(fuzzing)]
pub(crate) fn fuzz_http_server(bytes: &[u8]) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let client = tokio::io::join(bytes, tokio::io::sink());
    runtime
        .block_on(serve_connection(client, async |path: &str| (StatusCode::OK, path.to_owned())));
}
