//! Works out which services there should be now. With `--node`, that depends on the node's files.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::info;

use crate::config::{Config, ServiceConfig};
use crate::node::survey;

const SURVEY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct NodeWatch {
    /// Why the last survey left ports alone.
    notes: watch::Sender<Vec<String>>,
}

/// The node's files cannot be used just now. Each note has its cause and its remedy.
#[derive(Debug, thiserror::Error)]
#[error("{}", notes.join("; "))]
pub(super) struct SurveyFailed {
    notes: Vec<String>,
}

impl NodeWatch {
    pub(super) fn notes(&self) -> watch::Receiver<Vec<String>> {
        self.notes.subscribe()
    }

    /// The configured services, and then those that the node's files call for.
    pub(super) async fn wanted_services(
        &self,
        config: &Config,
    ) -> Result<Vec<ServiceConfig>, SurveyFailed> {
        let mut wanted = config.services.clone();
        let Some(node) = &config.node else {
            self.set_notes(&[]);
            return Ok(wanted);
        };
        let options = node.options.clone();
        let surveying = spawn_blocking(move || survey(&options));
        let (services, notes) = match timeout(SURVEY_TIMEOUT, surveying).await {
            Ok(Ok(survey)) => {
                let found = node.services(survey);
                (found.services, found.notes.into_iter().map(|note| note.text).collect())
            }
            _ => (None, vec!["the node's files cannot be read in time".to_owned()]),
        };
        self.set_notes(&notes);
        wanted.extend(services.ok_or(SurveyFailed { notes })?);
        Ok(wanted)
    }

    /// Logs each note when it first appears.
    fn set_notes(&self, notes: &[String]) {
        let previous = self.notes.send_replace(notes.to_vec());
        for reason in notes {
            if !previous.contains(reason) {
                info!(event = "node", reason, "{reason}");
            }
        }
    }
}
