//! Collects the workers' open connections, and turns them into the reply to `connections`.

use std::time::Duration;

use hawser_dataplane::{OpenConnection, WorkerPool};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use super::protocol::ConnectionStatus;
use crate::failure::{Diagnostic, FailureKind};
use crate::service::ServiceDirectory;

const WORKER_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// The list ends once it is this long, which bounds the memory that one command takes.
const LIST_BYTES_MAX: usize = 30 << 20;
/// The health thread returns to its probes after encoding this many connections.
const CONNECTIONS_PER_STEP: usize = 256;

#[derive(Debug, thiserror::Error)]
#[error("a worker has not listed its connections in {} s", WORKER_TIMEOUT.as_secs())]
pub(super) struct WorkerTimedOut;

impl Diagnostic for WorkerTimedOut {
    fn kind(&self) -> FailureKind {
        FailureKind::Runtime
    }

    fn remedy(&self) -> Option<String> {
        Some("check that hawser gets CPU time, and try again".to_owned())
    }
}

/// Returns the whole line of a successful reply, which holds a
/// [`ConnectionList`](super::protocol::ConnectionList). It is encoded piece by piece, because
/// encoding a long list at once would delay the probes.
pub(super) async fn encoded_reply(
    pool: &WorkerPool,
    services: &ServiceDirectory,
) -> Result<String, WorkerTimedOut> {
    let mut reply = String::from(r#"{"Ok":{"connections":["#);
    let mut separator = "";
    let mut left_out = 0;
    for (index, connection) in collect(pool).await?.iter().flatten().enumerate() {
        if reply.len() > LIST_BYTES_MAX {
            left_out += 1;
            continue;
        }
        reply.push_str(separator);
        reply.push_str(&serde_json::to_string(&status(connection, services)).unwrap_or_default());
        separator = ",";
        if index % CONNECTIONS_PER_STEP == 0 {
            yield_now().await;
        }
    }
    reply.push_str(&format!("],\"left_out\":{left_out}}}}}\n"));
    Ok(reply)
}

/// Returns one list for each worker.
async fn collect(pool: &WorkerPool) -> Result<Vec<Vec<OpenConnection>>, WorkerTimedOut> {
    let deadline = Instant::now() + WORKER_TIMEOUT;
    let mut listing = pool.list_connections();
    let mut lists = Vec::new();
    while !listing.is_complete() {
        match listing.try_next() {
            Some(list) => lists.push(list),
            None if Instant::now() < deadline => sleep(POLL_INTERVAL).await,
            None => return Err(WorkerTimedOut),
        }
    }
    Ok(lists)
}

fn status(connection: &OpenConnection, services: &ServiceDirectory) -> ConnectionStatus {
    let record = &connection.record;
    let seconds = |time: Duration| time.as_millis() as f64 / 1e3;
    ConnectionStatus {
        service: services.name_of(connection.service),
        client: record.client,
        backend: record.backend.map(|backend| backend.to_string()),
        age_seconds: seconds(record.age),
        idle_seconds: connection.idle.map(seconds),
        bytes_from_client: record.bytes[0],
        bytes_from_backend: record.bytes[1],
    }
}
