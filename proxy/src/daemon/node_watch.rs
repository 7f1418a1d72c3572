//! Works out which services there should be now. With `--node`, that depends on the node's files.

use tokio::sync::watch;
use tracing::{info, warn};

use crate::blocking_reader::BlockingReader;
use crate::config::{Config, NodeNote, NodeServices, ServiceConfig};
use crate::failure::Failure;
use crate::node::survey;

pub(super) struct NodeWatch {
    /// One thread is enough, because surveys never overlap unless one hangs.
    reader: BlockingReader,
    /// Why the last survey left ports alone.
    survey_notes: Vec<NodeNote>,
    /// Why the services that the node's files call for could not be started.
    start_failure: Option<NodeNote>,
    /// Both of the above, for `status`.
    published: watch::Sender<Vec<NodeNote>>,
}

/// The node's files cannot be used just now. Each note has its cause and its remedy.
#[derive(Debug, thiserror::Error)]
#[error("{}", notes.join("; "))]
pub(super) struct SurveyFailed {
    notes: Vec<String>,
}

impl NodeWatch {
    pub(super) fn new() -> Self {
        Self {
            reader: BlockingReader::new(1),
            survey_notes: Vec::new(),
            start_failure: None,
            published: watch::Sender::default(),
        }
    }

    pub(super) fn notes(&self) -> watch::Receiver<Vec<NodeNote>> {
        self.published.subscribe()
    }

    /// The configured services, and then those that the node's files call for.
    pub(super) async fn wanted_services(
        &mut self,
        config: &Config,
    ) -> Result<Vec<ServiceConfig>, SurveyFailed> {
        let NodeServices { services, notes } = self.survey(config).await;
        self.survey_notes = notes;
        self.publish();
        let Some(node_services) = services else {
            let notes = self.survey_notes.iter().map(|note| note.text.clone());
            return Err(SurveyFailed { notes: notes.collect() });
        };
        let mut wanted = config.services.clone();
        wanted.extend(node_services);
        Ok(wanted)
    }

    /// `None` says that the services are as the node's files call for.
    pub(super) fn set_start_failure(&mut self, failure: Option<Failure>) {
        self.start_failure = failure.map(|failure| NodeNote {
            text: format!(
                "{failure}; until then hawser keeps the services it has, and tries again"
            ),
            problem: Some(failure),
        });
        self.publish();
    }

    async fn survey(&self, config: &Config) -> NodeServices {
        let Some(node) = &config.node else {
            return NodeServices { services: Some(Vec::new()), notes: Vec::new() };
        };
        let options = node.options.clone();
        match self.reader.read("the node's files", move || survey(&options)).await {
            Ok(survey) => node.services(survey),
            Err(error) => {
                NodeServices { services: None, notes: vec![NodeNote::problem(error.into())] }
            }
        }
    }

    /// Logs each note when it first appears.
    fn publish(&self) {
        let notes: Vec<_> = self.survey_notes.iter().chain(&self.start_failure).cloned().collect();
        let previous = self.published.send_replace(notes.clone());
        for note in notes.iter().filter(|note| !previous.contains(note)) {
            let reason = &note.text;
            if note.problem.is_some() {
                warn!(event = "node", reason, "{reason}");
            } else {
                info!(event = "node", reason, "{reason}");
            }
        }
    }
}
