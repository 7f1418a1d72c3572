//! The main loop of `hawser run`. It does one thing at a time, so a reload, an upgrade and a
//! survey of the node never overlap.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::instance::Daemon;
use super::reload::Reloader;
use super::signals::Signals;
use super::systemd;
use crate::admin::AdminRequest;
use crate::config::{Config, Overrides};
use crate::failure::Failure;
use crate::{health_thread, upgrade};

/// How often `--node` reads the node's files again.
const SURVEY_INTERVAL: Duration = Duration::from_secs(2);

/// Serves until a signal, an upgrade or a fatal error ends it. A reload reads the configuration
/// file again, and applies `overrides` on top of it as the start did.
pub(crate) fn run(config: Config, overrides: Overrides) -> Result<(), Failure> {
    health_thread::run(serve(config, overrides))
}

async fn serve(config: Config, overrides: Overrides) -> Result<(), Failure> {
    let mut signals = Signals::new().map_err(Failure::cannot("listen for signals"))?;
    let own_binary = upgrade::parent::own_binary();
    let (mut daemon, mut requests) = Daemon::start(config).await?;
    systemd::notify_ready();

    let reloader = Reloader::new(overrides);
    let mut survey_at = Instant::now() + SURVEY_INTERVAL;
    let result = loop {
        tokio::select! {
            () = signals.stop.next() => break Ok(()),
            error = daemon.fatal_error() => break Err(error),
            _ = signals.reload.recv() => {
                // A signal has no client to answer, and the result is logged.
                let _ = daemon.reload(&reloader).await;
            }
            Some(request) = requests.recv() => match request {
                AdminRequest::Reload { client } => match daemon.reload(&reloader).await {
                    Ok(lines) => client.reply(lines).await,
                    Err(failure) => client.reject(&failure).await,
                },
                AdminRequest::Upgrade { client, binary } => {
                    match daemon.upgrade(binary.or(own_binary.clone())).await {
                        Ok(handover) => {
                            // A client whose request is waiting then asks the new process.
                            drop(requests);
                            daemon.stop_after_handover(handover, client, signals.stop).await;
                            return Ok(());
                        }
                        Err(failure) => client.reject(&failure).await,
                    }
                }
            },
            () = sleep_until(survey_at), if daemon.is_on_a_node() => {
                daemon.follow_node().await;
                survey_at = Instant::now() + SURVEY_INTERVAL;
            }
        }
    };
    systemd::notify_stopping();
    daemon.stop(signals.stop.next()).await;
    result
}
