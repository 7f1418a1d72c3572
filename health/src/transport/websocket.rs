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

use super::{Http, Reply, Tripwire, failure};
use crate::judge::Outcome;

const MESSAGE_BYTES_MAX: usize = 256 * 1024;
/// Writing blocks only when the server has stopped reading.
const WRITE_LIMIT: Duration = Duration::from_secs(1);
/// A flood of tiny messages must leave room for the other backends' probes.
const MESSAGES_PER_TURN: usize = 64;
const PAUSE: Duration = Duration::from_millis(5);

type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub(crate) struct Websocket {
    pings: mpsc::Sender<oneshot::Sender<()>>,
    /// Why it closed.
    sent_too_much: Rc<Cell<bool>>,
}

impl Websocket {
    /// Takes over `http`'s connection, or returns the server's other answer.
    pub(crate) async fn upgrade(
        http: &mut Http,
        path: &str,
        tripwire: Option<Tripwire>,
    ) -> Result<Result<Self, Reply>, Outcome> {
        let key = generate_key();
        let request = (http.get(path))
            .header(CONNECTION, "Upgrade")
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_VERSION, "13")
            .header(SEC_WEBSOCKET_KEY, &key)
            // The apiserver answers 403 without one.
            .header(ORIGIN, http.origin());
        let began = Instant::now();
        let response = http.send(request, Bytes::new()).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(Err(http.finish(response, began).await?));
        }
        if response
            .headers()
            .get(SEC_WEBSOCKET_ACCEPT)
            .is_none_or(|accept| accept != &derive_accept_key(key.as_bytes()))
        {
            return Err(Outcome::Failed(
                "its answer to the upgrade is not a websocket's".to_owned(),
            ));
        }
        let stream = hyper::upgrade::on(response).await.map_err(|error| failure(&error))?;
        let config = WebSocketConfig::default()
            .read_buffer_size(4096)
            .write_buffer_size(0)
            .max_write_buffer_size(4096)
            .max_frame_size(Some(MESSAGE_BYTES_MAX))
            .max_message_size(Some(MESSAGE_BYTES_MAX));
        let socket =
            Socket::from_raw_socket(TokioIo::new(stream), Role::Client, Some(config)).await;
        let (pings, requests) = mpsc::channel(1);
        let sent_too_much = Rc::default();
        spawn_local(serve(socket, requests, tripwire, Rc::clone(&sent_too_much)));
        Ok(Ok(Self { pings, sent_too_much }))
    }

    /// The round trip.
    pub(crate) async fn ping(&self) -> Result<Duration, Outcome> {
        let began = Instant::now();
        let (answer, answered) = oneshot::channel();
        // If this fails the answer is dropped, which the next line reports.
        let _ = self.pings.send(answer).await;
        answered.await.map_err(|_| {
            Outcome::Failed(match self.sent_too_much.get() {
                true => format!(
                    "a message is longer than the limit of {} KiB",
                    MESSAGE_BYTES_MAX / 1024
                ),
                false => "the websocket closed".to_owned(),
            })
        })?;
        Ok(began.elapsed())
    }
}

/// Reads all the time, because the server may send events and expects its own pings answered.
async fn serve(
    mut socket: Socket,
    mut requests: mpsc::Receiver<oneshot::Sender<()>>,
    tripwire: Option<Tripwire>,
    sent_too_much: Rc<Cell<bool>>,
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
                let ping = socket.send(Message::Ping(Bytes::from_static(b"hawser")));
                if !matches!(timeout(WRITE_LIMIT, ping).await, Ok(Ok(()))) {
                    break;
                }
            }
            message = socket.next() => match message {
                // Not every server echoes the payload.
                Some(Ok(Message::Pong(_))) => drop(waiting.take().map(|answer| answer.send(()))),
                Some(Err(Error::Capacity(_))) => {
                    sent_too_much.set(true);
                    break;
                }
                Some(Ok(Message::Close(_)) | Err(_)) | None => break,
                Some(Ok(_)) => {}
            },
        }
    }
    drop((waiting, requests));
    tripwire.inspect(Tripwire::trip);
    // An orderly close leaves no error in the server's log.
    let close = async {
        let _ = socket.close(None).await;
        while let Some(Ok(_)) = socket.next().await {}
    };
    let _ = timeout(WRITE_LIMIT, close).await;
}
