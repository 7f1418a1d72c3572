//! `--metrics`: `/metrics`, `/livez` and `/readyz`. Nothing here changes anything.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use hawser_health::judge::State;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::snapshot::{self, Service};
use super::switchboard::Switchboard;
use super::{metrics, serving};

const CLIENT_LIMIT: Duration = Duration::from_secs(10);
const HEAD_BYTES_MAX: usize = 16 * 1024;

pub(super) fn serve(
    listener: OwnedFd,
    board: Rc<Switchboard>,
) -> io::Result<impl Future<Output = ()>> {
    let listener = TcpListener::from_std(listener.into())?;
    let accept = async move || Ok(listener.accept().await?.0);
    Ok(serving::serve(accept, move |stream| {
        let board = Rc::clone(&board);
        converse(stream, async move |path: &str| page(path, &board).await)
    }))
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    page: impl AsyncFn(&str) -> (StatusCode, String),
) {
    let answer = async |request: Request<Incoming>| {
        let (status, body) = match *request.method() {
            Method::GET | Method::HEAD => page(request.uri().path()).await,
            _ => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".to_owned()),
        };
        Response::builder()
            .status(status)
            .header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
            .body(Full::<Bytes>::from(body))
    };
    // One request for each connection, so that pacing the accepts paces the work.
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).half_close(true).max_buf_size(HEAD_BYTES_MAX);
    let connection = builder.serve_connection(TokioIo::new(stream), service_fn(answer));
    let _ = timeout(CLIENT_LIMIT, connection).await;
}

async fn page(path: &str, board: &Rc<Switchboard>) -> (StatusCode, String) {
    let verdict = |problems: String| match problems.is_empty() {
        true => (StatusCode::OK, "ok\n".to_owned()),
        false => (StatusCode::SERVICE_UNAVAILABLE, problems),
    };
    match path {
        "/metrics" => (StatusCode::OK, metrics::encode(&snapshot::take(board).await)),
        "/livez" => verdict(if board.is_alive().await {
            String::new()
        } else {
            "a worker is stuck\n".to_owned()
        }),
        "/readyz" => {
            verdict(snapshot::take(board).await.services.iter().filter_map(unreadiness).collect())
        }
        _ => (StatusCode::NOT_FOUND, "try /metrics, /livez or /readyz\n".to_owned()),
    }
}

fn unreadiness(Service { view, account, ports }: &Service) -> Option<String> {
    let mut standings = account.backends.iter().map(|backend| backend.standing);
    let problem =
        if !standings.any(|standing| standing.usable && standing.state <= State::Recovering) {
            "has no ready backend"
        } else if ports.iter().any(|port| !port.listening) {
            "is not listening"
        } else {
            return None;
        };
    Some(format!("{} {problem}\n", view.name))
}

#[cfg(fuzzing)]
pub(crate) fn fuzz_web(bytes: &[u8]) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let client = tokio::io::join(bytes, tokio::io::sink());
    runtime.block_on(converse(client, async |path: &str| (StatusCode::OK, path.to_owned())));
}
