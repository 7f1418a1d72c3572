//! The `http`, `https` and `websocket` probes, for servers that are not Kubernetes.

use super::link::Link;
use super::{answered, by_status};
use crate::judge::{Outcome, Test};

pub(super) async fn http(link: &mut Link, path: &str, test: Test) -> Result<Outcome, Outcome> {
    let reply = link.get(path).await?;
    Ok(if test == Test::Heartbeat { Outcome::Passed } else { by_status(path, &reply) })
}

pub(super) async fn websocket(link: &mut Link, path: &str, test: Test) -> Result<Outcome, Outcome> {
    if link.ping().await? {
        return Ok(Outcome::Passed);
    }
    let Some(reply) = link.upgrade(path).await? else {
        match test {
            Test::Heartbeat => drop(link.ping().await?),
            Test::Readiness => link.close(),
        }
        return Ok(Outcome::Passed);
    };
    Ok(match (test, by_status(path, &reply)) {
        (Test::Heartbeat, _) => Outcome::Passed,
        (_, Outcome::Passed) => {
            Outcome::Failed(format!("{}, not an upgrade", answered(path, &reply)))
        }
        (_, outcome) => outcome,
    })
}
