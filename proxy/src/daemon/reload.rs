//! Applies the configuration file again. Either all of it takes effect, or none of it.

use std::collections::BTreeMap;
use std::time::Duration;

use hawser_health::Setup;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{info, warn};

use super::node_watch::NodeWatch;
use crate::config::{Config, Overrides};
use crate::failure::Failure;
use crate::service::ServiceRegistry;

const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// Replaces `config` and changes `services` to match. Logs the result, and returns the lines to
/// show the operator.
pub(super) async fn run(
    overrides: &Overrides,
    config: &mut Config,
    node_watch: &NodeWatch,
    services: &mut ServiceRegistry,
) -> Result<Vec<String>, Failure> {
    match try_reload(overrides, config, node_watch, services).await {
        Ok(lines) => {
            let reason = lines.join("; ");
            info!(event = "reloaded", reason, "{reason}");
            Ok(lines)
        }
        Err(failure) => {
            let reason = format!("nothing was changed: {}", failure.line());
            warn!(event = "reload_failed", reason, "cannot reload, and {reason}");
            Err(Failure::runtime(reason))
        }
    }
}

async fn try_reload(
    overrides: &Overrides,
    config: &mut Config,
    node_watch: &NodeWatch,
    services: &mut ServiceRegistry,
) -> Result<Vec<String>, Failure> {
    let mut new_config = read_config(overrides.clone()).await?;
    let keys_not_applied = new_config.keep_process_settings(config);
    let wanted = node_watch.wanted_services(&new_config).await.map_err(Failure::usage)?;
    let summary = if services.matches(&wanted) {
        "reloaded: the services are unchanged"
    } else {
        "reloaded: the services are as configured now"
    };
    let prepared = services.prepare(wanted, Vec::new())?;
    services.apply(prepared, BTreeMap::new()).await;
    *config = new_config;

    let mut lines = vec![summary.to_owned()];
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
    for key in keys_not_applied {
        lines.push(format!("{key} changes only with `hawser upgrade` or a restart"));
    }
    Ok(lines)
}

/// Reads the file and checks the credentials that it names. This runs on another thread, because
/// a hung disk must not stop the probes.
async fn read_config(overrides: Overrides) -> Result<Config, Failure> {
    let reading = spawn_blocking(move || {
        let config = Config::load(&overrides)?;
        for service in &config.services {
            Setup::new(service.health.clone())?;
        }
        Ok(config)
    });
    match timeout(READ_TIMEOUT, reading).await {
        Ok(Ok(result)) => result,
        _ => Err(Failure::runtime("the files cannot be read in time")),
    }
}
