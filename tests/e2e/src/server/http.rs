//! Answers HTTP requests and websocket pings as the script says.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::Role as Side;

use super::recorded::Request;
use super::role::Answer;
use super::script::{PathFault, Probes, Script, Shared};

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub(super) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    shared: Arc<Shared>,
    connection: usize,
    client_certificate: Option<CertificateDer<'static>>,
) {
    let service = service_fn(|incoming: hyper::Request<Incoming>| {
        let request = Request {
            connection,
            method: incoming.method().to_string(),
            path: incoming.uri().path().into(),
            query: incoming.uri().query().unwrap_or_default().into(),
            headers: incoming.headers().clone(),
            client_certificate: client_certificate.clone(),
        };
        shared.seen.lock().unwrap().requests.push(request.clone());
        respond(shared.clone(), request, incoming)
    });
    let serving = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    // A prober may close the connection at any point, so an error is expected.
    let _ = serving.with_upgrades().await;
}

async fn respond(
    shared: Arc<Shared>,
    request: Request,
    mut incoming: hyper::Request<Incoming>,
) -> Result<hyper::Response<Body>> {
    wait_until_allowed_to_answer(&shared, Some(&request.path)).await;
    let answer = choose(&shared.script.borrow(), &request);
    match answer {
        Answer::Text(status, body) => {
            let body = Full::from(body).boxed_unsync();
            hyper::Response::builder().status(status).body(body).context("bad status")
        }
        Answer::Stream => Ok(hyper::Response::new(lines(&shared, request.path))),
        Answer::Websocket => {
            let response = create_response_with_body(&incoming, Body::default)?;
            tokio::spawn(answer_pings(shared, hyper::upgrade::on(&mut incoming)));
            Ok(response)
        }
    }
}

fn choose(script: &Script, request: &Request) -> Answer {
    match (script.probes, script.paths.get(&request.path)) {
        (Probes::Fail(status), _) if request.path != "*" => Answer::Text(status, String::new()),
        (_, Some(PathFault::Answer(status, body))) => Answer::Text(*status, body.clone()),
        (_, Some(PathFault::Stream(_))) => Answer::Stream,
        _ => script.role.answer(request),
    }
}

/// Streams a line each time that the test sets a new one for `path`. The body ends when the test
/// sets any other behaviour for the path.
fn lines(shared: &Shared, path: String) -> Body {
    let start = (shared.script.subscribe(), path, None);
    let lines = stream::unfold(start, |(mut script, path, last)| async move {
        let current = |script: &Script| match script.paths.get(&path) {
            Some(PathFault::Stream(line)) => Some(format!("{line}\n")),
            _ => None,
        };
        let has_changed = |script: &Script| last.is_none() || current(script) != last;
        let line = current(&*script.wait_for(has_changed).await.ok()?)?;
        let frame = Frame::data(line.clone().into());
        let next_state = (script, path, Some(line));
        Some((Ok(frame), next_state))
    });
    StreamBody::new(lines).boxed_unsync()
}

async fn answer_pings(shared: Arc<Shared>, upgrade: OnUpgrade) -> Result<()> {
    let stream = TokioIo::new(upgrade.await?);
    let mut websocket = WebSocketStream::from_raw_socket(stream, Side::Server, None).await;
    // The library queues a pong when a ping arrives, and sends it during the next read.
    while let Some(message) = websocket.next().await {
        if message?.is_ping() {
            shared.seen.lock().unwrap().pings += 1;
            wait_until_allowed_to_answer(&shared, None).await;
            if matches!(shared.script.borrow().probes, Probes::Fail(_)) {
                break;
            }
        }
    }
    Ok(())
}

async fn wait_until_allowed_to_answer(shared: &Shared, path: Option<&str>) {
    let may_answer = |script: &Script| {
        let fault = path.and_then(|path| script.paths.get(path));
        script.probes != Probes::Hang && !matches!(fault, Some(PathFault::Hang))
    };
    let probes = shared.script.subscribe().wait_for(may_answer).await.unwrap().probes;
    if let Probes::Delay(delay) = probes {
        tokio::time::sleep(delay).await;
    }
}
