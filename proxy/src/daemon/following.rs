//! Which services there should be now, which with `--node` is what the node's files say.

use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::info;

use super::switchboard::Switchboard;
use crate::config::{Config, ServiceConfig};
use crate::node::survey;

const SURVEY_LIMIT: Duration = Duration::from_secs(5);

/// Nothing if that cannot be told just now. The board's notes then say why.
pub(super) async fn wanted(config: &Config, board: &Switchboard) -> Option<Vec<ServiceConfig>> {
    let Some(node) = &config.node else {
        board.notes.take();
        return Some(config.services.clone());
    };
    let options = node.options.clone();
    let (services, notes) =
        match timeout(SURVEY_LIMIT, spawn_blocking(move || survey(&options))).await {
            Ok(Ok(survey)) => node.services(survey),
            _ => (None, vec!["the node's files cannot be read in time".to_owned()]),
        };
    let said = board.notes.replace(notes.clone());
    for reason in notes.iter().filter(|&note| !said.contains(note)) {
        info!(event = "node", reason, "{reason}");
    }
    Some([config.services.clone(), services?].concat())
}
