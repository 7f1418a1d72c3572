//! `--node`: keeps the services in line with what the node's files say.

use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::info;

use super::services::Services;
use crate::config::NodeConfig;
use crate::failure::Failure;
use crate::node::survey;

const SURVEY_INTERVAL: Duration = Duration::from_secs(2);

pub(super) async fn follow(node: &NodeConfig, services: &mut Services) -> Failure {
    let mut said = Vec::new();
    loop {
        let options = node.options.clone();
        let mut survey = spawn_blocking(move || survey(&options)).await.unwrap_or_default();
        // Without the proxy that the node needs, the built-in balancer does better than we can.
        let wanted = node.services(&survey).unwrap_or_else(|problem| {
            survey
                .notes
                .push(format!("{problem}; until then every port is left to the built-in balancer"));
            Some(Vec::new())
        });
        for reason in survey.notes.iter().filter(|&note| !said.contains(note)) {
            info!(event = "node", reason, "{reason}");
        }
        said = survey.notes;
        if let Some(wanted) = wanted
            && let Err(failure) = services.reconcile(wanted).await
        {
            return failure;
        }
        if let Ok(failure) = timeout(SURVEY_INTERVAL, services.failure()).await {
            return failure;
        }
    }
}
