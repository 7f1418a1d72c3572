//! Answers the control socket.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;

use super::protocol::{Reply, Request, SetAdminState, TimedOrderRequest};
use super::snapshot::SnapshotSource;
use super::{accept_loop, admin_state, connections, reclaim, status};
use crate::failure::{Diagnostic, Failure, FailureKind};
use crate::service::ServiceDirectory;
use crate::{log, unix_socket};

const REQUEST_BYTES_MAX: u64 = 8 * 1024;
/// This limits the wait for a request, and the wait for the client to take its reply.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

/// A request that only the daemon's main loop can carry out. That loop also replies, because
/// after an upgrade the control server is no longer running.
pub(crate) enum AdminRequest {
    Reload { client: ControlClient },
    Upgrade { client: ControlClient, binary: Option<PathBuf> },
}

/// A client that is owed one reply.
pub(crate) struct ControlClient(UnixStream);

pub(super) struct ControlServer {
    pub(super) services: ServiceDirectory,
    pub(super) snapshots: Rc<SnapshotSource>,
    /// This is held while an admin state is checked and set, and during an upgrade.
    pub(super) admin_state_lock: Rc<Mutex<()>>,
    pub(super) main_loop: mpsc::Sender<AdminRequest>,
}

#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("this hawser belongs to another user")]
    OtherUser,
    #[error("the request passes the limit of 8 KiB")]
    TooLong,
    #[error("the running hawser does not know this command")]
    Unknown,
}

impl Diagnostic for RequestError {
    fn kind(&self) -> FailureKind {
        FailureKind::Runtime
    }

    fn remedy(&self) -> Option<String> {
        match self {
            Self::OtherUser => Some("run this as that user or as root".to_owned()),
            Self::TooLong => None,
            Self::Unknown => Some("upgrade it".to_owned()),
        }
    }
}

impl ControlServer {
    /// Runs until it is dropped.
    pub(super) async fn run(self, listener: Rc<UnixListener>) {
        let server = Rc::new(self);
        let accept = async || {
            let (stream, _) = listener.accept().await?;
            Ok(admit(stream))
        };
        accept_loop::run(accept, |client| Rc::clone(&server).serve(client)).await;
    }

    async fn serve(self: Rc<Self>, client: Option<ControlClient>) {
        let Some(mut client) = client else { return };
        match client.read_request().await {
            Ok(Request::Status) => {
                let snapshot = self.snapshots.take().await;
                client.reply(status::of(&snapshot)).await;
            }
            Ok(Request::Events) => client.reply(log::recent_events()).await,
            Ok(Request::SetAdminState(order)) => self.order(client, &order, None).await,
            Ok(Request::TimedOrder(TimedOrderRequest { order, length })) => {
                self.order(client, &order, Some(length)).await;
            }
            Ok(Request::Connections) => {
                match connections::encoded_reply(self.snapshots.pool(), &self.services).await {
                    Ok(line) => client.send_line(&line).await,
                    Err(error) => client.reject(&error.into()).await,
                }
            }
            Ok(Request::Reclaim) => match reclaim::run(&self.services).await {
                Ok(lines) => client.reply(lines).await,
                Err(failure) => client.reject(&failure).await,
            },
            Ok(Request::Reload) => {
                let _ = self.main_loop.send(AdminRequest::Reload { client }).await;
            }
            Ok(Request::Upgrade { binary }) => {
                let _ = self.main_loop.send(AdminRequest::Upgrade { client, binary }).await;
            }
            Err(error) => client.reject(&error.into()).await,
        }
    }

    async fn order(&self, client: ControlClient, order: &SetAdminState, length: Option<Duration>) {
        let lock = self.admin_state_lock.lock().await;
        let result = admin_state::set(&self.services, order, length).await;
        drop(lock);
        match result {
            Ok(lines) => client.reply(lines).await,
            Err(error) => client.reject(&error.into()).await,
        }
    }
}

/// Another user is refused at once and without waiting, so that it never holds one of the limited
/// places for clients.
fn admit(stream: UnixStream) -> Option<ControlClient> {
    if unix_socket::peer_is_trusted(&stream).unwrap_or(false) {
        return Some(ControlClient(stream));
    }
    let refusal: Reply<()> = Err(Failure::from(RequestError::OtherUser).to_string());
    let _ = rustix::io::write(&stream, encode(&refusal).as_bytes());
    None
}

impl ControlClient {
    pub(crate) async fn reply(self, value: impl Serialize) {
        self.send(Ok(value)).await;
    }

    pub(crate) async fn reject(self, failure: &Failure) {
        self.send::<()>(Err(failure.to_string())).await;
    }

    async fn send<T: Serialize>(self, reply: Reply<T>) {
        self.send_line(&encode(&reply)).await;
    }

    async fn send_line(mut self, line: &str) {
        let _ = timeout(CLIENT_TIMEOUT, self.0.write_all(line.as_bytes())).await;
    }

    async fn read_request(&mut self) -> Result<Request, RequestError> {
        let mut line = String::new();
        let mut reader = BufReader::new((&mut self.0).take(REQUEST_BYTES_MAX));
        // After a timeout or an error the line is not valid JSON, which is reported below.
        let _ = timeout(CLIENT_TIMEOUT, reader.read_line(&mut line)).await;
        match serde_json::from_str(&line) {
            Ok(request) => Ok(request),
            Err(_) if line.len() as u64 == REQUEST_BYTES_MAX => Err(RequestError::TooLong),
            Err(_) => Err(RequestError::Unknown),
        }
    }
}

fn encode<T: Serialize>(reply: &Reply<T>) -> String {
    serde_json::to_string(reply).unwrap_or_default() + "\n"
}
