//! A websocket that is only ever pinged.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use hyper::StatusCode;
use hyper::header::{
    CONNECTION, ORIGIN, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::body::{BodyLimit, Reply};
use super::disconnect::OnDisconnect;
use super::error::TransportError;
use super::http::Http;

const MESSAGE_BYTES_MAX: usize = 256 * 1024;
/// A write blocks only when the server has stopped reading.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
/// The reader pauses after this many messages, so that a flood of tiny ones cannot hold up the
/// probes of other backends.
const MESSAGES_PER_TURN: usize = 64;
const PAUSE: Duration = Duration::from_millis(5);

type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub(crate) struct Websocket {
    /// Each request makes the socket's task send a ping, and is answered at the next pong.
    pings: mpsc::Sender<oneshot::Sender<()>>,
    /// Whether the socket closed because the server sent a message over the limit.
    was_message_too_long: Rc<Cell<bool>>,
}

/// A server's answer to a request for a websocket.
pub(crate) enum Upgrade {
    Accepted(Websocket),
    Declined(Reply),
}

impl Websocket {
    /// Asks for a websocket, which takes over `http`'s connection if the server accepts.
    pub(crate) async fn upgrade(
        http: &mut Http,
        path: &str,
        on_disconnect: Option<OnDisconnect>,
    ) -> Result<Upgrade, TransportError> {
        let key = generate_key();
        let request = http
            .get(path)
            .header(CONNECTION, "Upgrade")
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_VERSION, "13")
            .header(SEC_WEBSOCKET_KEY, &key)
            // The apiserver answers 403 to a request without an origin.
            .header(ORIGIN, http.origin());
        let began = Instant::now();
        let response = http.send(request, Bytes::new()).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let reply = http.read_reply(response, BodyLimit::Probe, began).await?;
            return Ok(Upgrade::Declined(reply));
        }
        let accept = response.headers().get(SEC_WEBSOCKET_ACCEPT);
        if accept.is_none_or(|accept| accept != &derive_accept_key(key.as_bytes())) {
            return Err(TransportError::NotWebsocket);
        }
        let stream = hyper::upgrade::on(response)
            .await
            .map_err(|error| TransportError::from_root_cause(&error))?;
        let config = WebSocketConfig::default()
            .read_buffer_size(4096)
            .write_buffer_size(0)
            .max_write_buffer_size(4096)
            .max_frame_size(Some(MESSAGE_BYTES_MAX))
            .max_message_size(Some(MESSAGE_BYTES_MAX));
        let socket =
            Socket::from_raw_socket(TokioIo::new(stream), Role::Client, Some(config)).await;
        let (pings, requests) = mpsc::channel(1);
        let was_message_too_long = Rc::default();
        spawn_local(serve(socket, requests, on_disconnect, Rc::clone(&was_message_too_long)));
        Ok(Upgrade::Accepted(Self { pings, was_message_too_long }))
    }

    /// Returns the round-trip time.
    pub(crate) async fn ping(&self) -> Result<Duration, TransportError> {
        let began = Instant::now();
        let (answer, answered) = oneshot::channel();
        // A failed send drops `answer`, which the receiver below reports.
        let _ = self.pings.send(answer).await;
        match answered.await {
            Ok(()) => Ok(began.elapsed()),
            Err(_) if self.was_message_too_long.get() => {
                Err(TransportError::MessageTooLong { limit_kib: MESSAGE_BYTES_MAX / 1024 })
            }
            Err(_) => Err(TransportError::WebsocketClosed),
        }
    }
}

/// Runs the socket. It reads all the time, because the server may send events and expects
/// answers to its own pings.
async fn serve(
    mut socket: Socket,
    mut requests: mpsc::Receiver<oneshot::Sender<()>>,
    on_disconnect: Option<OnDisconnect>,
    was_message_too_long: Rc<Cell<bool>>,
) {
    let mut waiting = None;
    for turn in (1..=MESSAGES_PER_TURN).cycle() {
        if turn == MESSAGES_PER_TURN {
            sleep(PAUSE).await;
        }
        tokio::select! {
            request = requests.recv() => {
                let Some(answer) = request else { break };
                waiting = Some(answer);
                let ping = socket.send(Message::Ping(Bytes::new()));
                if !matches!(timeout(WRITE_TIMEOUT, ping).await, Ok(Ok(()))) {
                    break;
                }
            }
            message = socket.next() => match message {
                // Any pong counts, because not every server echoes the payload.
                Some(Ok(Message::Pong(_))) => {
                    if let Some(answer) = waiting.take() {
                        let _ = answer.send(());
                    }
                }
                Some(Err(Error::Capacity(_))) => {
                    was_message_too_long.set(true);
                    break;
                }
                Some(Ok(Message::Close(_)) | Err(_)) | None => break,
                Some(Ok(_)) => {}
            },
        }
    }
    // Pings fail from here on, without waiting for the close.
    drop(waiting);
    drop(requests);
    if let Some(on_disconnect) = on_disconnect {
        on_disconnect.notify();
    }
    // An orderly close leaves no error in the server's log.
    let close = async {
        let _ = socket.close(None).await;
        while let Some(Ok(_)) = socket.next().await {}
    };
    let _ = timeout(WRITE_TIMEOUT, close).await;
}
