//! The `http`, `https` and `websocket` probes, for servers that are not Kubernetes.
//!
//! Any reply passes a heartbeat, and only the expected one passes readiness.

use super::connection::Connection;
use super::outcome::{by_status, describe_reply};
use crate::judge::{Outcome, Test};
use crate::transport::TransportError;

pub(super) async fn http(
    connection: &mut Connection,
    path: &str,
    test: Test,
) -> Result<Outcome, TransportError> {
    let reply = connection.get(path).await?;
    match test {
        Test::Heartbeat => Ok(Outcome::Passed),
        Test::Readiness => Ok(by_status(path, &reply)),
    }
}

pub(super) async fn websocket(
    connection: &mut Connection,
    path: &str,
    test: Test,
) -> Result<Outcome, TransportError> {
    if connection.is_websocket() {
        connection.ping().await?;
        return Ok(Outcome::Passed);
    }
    let Some(declined) = connection.upgrade(path).await? else {
        match test {
            Test::Heartbeat => connection.ping().await?,
            // Readiness tests the upgrade itself, so its next probe needs a new connection.
            Test::Readiness => connection.close(),
        }
        return Ok(Outcome::Passed);
    };
    if test == Test::Heartbeat {
        return Ok(Outcome::Passed);
    }
    if declined.status.is_success() {
        return Ok(Outcome::Failed(format!("{}, not an upgrade", describe_reply(path, &declined))));
    }
    Ok(by_status(path, &declined))
}
