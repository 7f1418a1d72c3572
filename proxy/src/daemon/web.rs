//! `--metrics`: `/metrics`, `/livez` and `/readyz`. Nothing here changes anything.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use hawser_health::judge::State;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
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
        async move {
            let service = service_fn(|request| answer(request, &board));
            // One request for each connection, so that pacing the accepts paces the work.
            let mut builder = http1::Builder::new();
            builder.keep_alive(false).half_close(true).max_buf_size(HEAD_BYTES_MAX);
            let _ = timeout(CLIENT_LIMIT, builder.serve_connection(TokioIo::new(stream), service))
                .await;
        }
    }))
}

async fn answer(
    request: Request<Incoming>,
    board: &Rc<Switchboard>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let verdict = |problems: String| match problems.is_empty() {
        true => (StatusCode::OK, "ok\n".to_owned()),
        false => (StatusCode::SERVICE_UNAVAILABLE, problems),
    };
    let (status, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".to_owned())
        }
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
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    Ok(response)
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
