//! Applies the configuration file again: all of it, or nothing.

use std::time::Duration;

use hawser_health::Setup;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{info, warn};

use super::handover::Heritage;
use super::{Daemon, following};
use crate::config::{Config, Overrides};
use crate::failure::Failure;

const READ_LIMIT: Duration = Duration::from_secs(5);

impl Daemon {
    /// Returns what to tell the operator.
    pub(super) async fn reload(&mut self, given: &Overrides) -> Result<Vec<String>, String> {
        let result = self
            .try_reload(given)
            .await
            .map_err(|failure| format!("nothing was changed: {}", failure.line()));
        match &result {
            Ok(lines) => {
                info!(event = "reloaded", reason = lines.join("; "), "{}", lines.join("; "))
            }
            Err(reason) => warn!(event = "reload_failed", reason, "cannot reload, and {reason}"),
        }
        result
    }

    async fn try_reload(&mut self, given: &Overrides) -> Result<Vec<String>, Failure> {
        let mut config = read_files(given.clone()).await?;
        let postponed = config.keep_process_settings(&self.config);
        let wanted = following::wanted(&config, &self.board).await;
        let wanted = wanted.ok_or_else(|| Failure::usage(self.board.notes.borrow().join("; ")))?;
        let summary = if self.services.are(&wanted) {
            "reloaded: the services are unchanged"
        } else {
            "reloaded: the services are as configured now"
        };
        let prepared = self.services.prepare(wanted, Vec::new())?;
        self.services.apply(prepared, &mut Heritage::default()).await;
        // A monitor takes requests in order, so after this each has its new settings in force.
        let mut lines = vec![summary.to_owned()];
        for view in self.board.views() {
            if view.monitor.is_all_taken_out().await == Some(true) {
                lines.push(format!(
                    "an operator has taken out every backend that {} has now, so its clients will be reset; see `hawser enable`",
                    view.name
                ));
            }
        }
        self.config = config;
        let postponed = postponed
            .into_iter()
            .map(|key| format!("{key} changes only with `hawser upgrade` or a restart"));
        lines.extend(postponed);
        Ok(lines)
    }
}

/// On another thread, because a hung disk must not stop the probes.
async fn read_files(given: Overrides) -> Result<Config, Failure> {
    let read = move || {
        let config = Config::load(&given)?;
        for service in &config.services {
            Setup::new(service.health.clone())?;
        }
        Ok(config)
    };
    match timeout(READ_LIMIT, spawn_blocking(read)).await {
        Ok(Ok(config)) => config,
        _ => Err(Failure::runtime("the files cannot be read in time".to_owned())),
    }
}
