//! Applies the configuration file again. Either all of it takes effect, or none of it.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use hawser_health::LoadedSettings;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::node_watch::NodeWatch;
use crate::admin::Warnings;
use crate::blocking_reader::BlockingReader;
use crate::config::{Config, Overrides};
use crate::failure::Failure;
use crate::log;
use crate::service::ServiceRegistry;

/// A file that names a pipe by mistake keeps one thread for good, and must not prevent the reload
/// that corrects it.
const READER_THREADS_MAX: usize = 4;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const CLOSE_CHECK_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct Reloader {
    /// The flags and variables of the start, which still override the file.
    overrides: Overrides,
    reader: BlockingReader,
}

struct Reloaded {
    lines: Vec<String>,
    keys_not_applied: Vec<&'static str>,
}

impl Reloader {
    pub(super) fn new(overrides: Overrides) -> Self {
        Self { overrides, reader: BlockingReader::new(READER_THREADS_MAX) }
    }

    /// Replaces `config` and changes `services` to match. Logs the result, and returns the lines to
    /// show the operator.
    pub(super) async fn run(
        &self,
        config: &mut Config,
        node_watch: &mut NodeWatch,
        services: &mut ServiceRegistry,
        warnings: &Warnings,
    ) -> Result<Vec<String>, Failure> {
        match self.try_reload(config, node_watch, services).await {
            Ok(Reloaded { mut lines, keys_not_applied }) => {
                warnings.on_reloaded(&keys_not_applied);
                for key in keys_not_applied {
                    lines.push(format!("{key} changes only with `hawser upgrade` or a restart"));
                }
                let reason = lines.join("; ");
                info!(event = "reloaded", reason, "{reason}");
                Ok(lines)
            }
            Err(failure) => {
                warnings.on_reload_failed(&failure);
                let reason = format!("nothing was changed: {}", failure.line());
                warn!(event = "reload_failed", reason, "cannot reload, and {reason}");
                Err(Failure::runtime(reason))
            }
        }
    }

    async fn try_reload(
        &self,
        config: &mut Config,
        node_watch: &mut NodeWatch,
        services: &mut ServiceRegistry,
    ) -> Result<Reloaded, Failure> {
        let overrides = self.overrides.clone();
        let mut new_config =
            self.reader.read("the files", move || read_config(&overrides)).await??;
        let keys_not_applied = new_config.keep_process_settings(config);
        let wanted = node_watch.wanted_services(&new_config).await.map_err(Failure::usage)?;
        let summary = if services.matches(&wanted) {
            "reloaded: the services are unchanged"
        } else {
            "reloaded: the services are as configured now"
        };
        let prepared = services.prepare(wanted, Vec::new()).await?;
        let listeners_before = listeners(services);
        services.apply(prepared, BTreeMap::new()).await;
        node_watch.set_start_failure(None);
        log::set_level(&new_config.log_level);
        *config = new_config;

        let mut lines = vec![summary.to_owned()];
        if timeout(CLOSE_TIMEOUT, close_removed(listeners_before, services)).await.is_err() {
            lines.push("a removed port is still open, because a worker is not running".to_owned());
        }
        // A monitor takes its requests in order, so once it has answered this one, its new settings
        // are in force.
        for service in services.directory().active() {
            if service.monitor.is_all_taken_out().await == Some(true) {
                lines.push(format!(
                "an operator has taken out every backend that {} has now, so its clients will be \
                 reset; see `hawser enable`",
                service.name
            ));
            }
        }
        Ok(Reloaded { lines, keys_not_applied })
    }
}

fn listeners(services: &ServiceRegistry) -> Vec<Arc<OwnedFd>> {
    let listeners = services.ports().into_iter().flat_map(|port| port.listeners);
    listeners.map(|listener| listener.fd).collect()
}

/// Waits for the workers to let go of the listeners that no service has any more. This function
/// then has the last reference to each, so the ports are free when it returns.
async fn close_removed(mut before: Vec<Arc<OwnedFd>>, services: &ServiceRegistry) {
    let kept = listeners(services);
    before.retain(|listener| !kept.iter().any(|kept| Arc::ptr_eq(kept, listener)));
    drop(kept);
    while before.iter().any(|listener| Arc::strong_count(listener) > 1) {
        sleep(CLOSE_CHECK_INTERVAL).await;
    }
}

/// Reads the file, and checks the credentials that it names.
fn read_config(overrides: &Overrides) -> Result<Config, Failure> {
    let config = Config::load(overrides)?;
    for service in &config.services {
        LoadedSettings::read(service.health.clone())?;
    }
    Ok(config)
}
