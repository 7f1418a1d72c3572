//! Reports new credentials when their files change, and what is wrong with the files meanwhile.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::warn;

use super::input::Input;
use crate::credentials::{Accepted, CredentialSource, FileCondition, Reading};
use crate::file_thread;

/// The files are polled. They are few and small, and inotify is hard to get right across symlinks,
/// renames and mounts.
const READ_INTERVAL: Duration = Duration::from_secs(2);
/// A certificate is written before its key, so a single bad reading is normal.
const BAD_READINGS_BEFORE_WARNING: u32 = 3;

pub(super) async fn run(
    service: String,
    source: CredentialSource,
    mut accepted: Accepted,
    inputs: mpsc::Sender<Input>,
) {
    if let Some(reason) = accepted.awaited() {
        warn!(event = "credentials", service, reason, "{reason}; probing without it meanwhile");
    }
    let mut bad_readings: u32 = 0;
    loop {
        sleep(READ_INTERVAL).await;
        let Some(reading) = read_again(&source, &accepted).await else { continue };
        let (reason, condition) = match reading {
            Reading::Unchanged => {
                if bad_readings > 0 {
                    let _ = inputs.send(Input::CredentialFiles(accepted.condition.clone())).await;
                }
                bad_readings = 0;
                continue;
            }
            Reading::New(loaded) => {
                bad_readings = 0;
                accepted = loaded.accepted.clone();
                let _ = inputs.send(Input::NewCredentials(loaded)).await;
                continue;
            }
            Reading::Missing(message) => (message.clone(), FileCondition::Missing(message)),
            Reading::Unusable(error) => {
                (error.to_string(), FileCondition::Unusable(error.problem()))
            }
        };
        bad_readings = bad_readings.saturating_add(1);
        if bad_readings == BAD_READINGS_BEFORE_WARNING {
            warn!(event = "credentials", service, reason, "keeping the old credentials: {reason}");
        }
        let condition = condition_to_report(bad_readings, &accepted.condition, condition);
        let _ = inputs.send(Input::CredentialFiles(condition)).await;
    }
}

/// A reading that shows another cluster's CA replaces the node's credentials at once, so it is
/// never one of these bad readings.
fn condition_to_report(
    bad_readings: u32,
    in_use: &FileCondition,
    found: FileCondition,
) -> FileCondition {
    if bad_readings >= BAD_READINGS_BEFORE_WARNING {
        found
    } else if *in_use == FileCondition::Usable {
        FileCondition::Renewing
    } else {
        FileCondition::Changing
    }
}

/// Returns `None` if no thread could be started, which says nothing about the files.
async fn read_again(source: &CredentialSource, accepted: &Accepted) -> Option<Reading> {
    let source = source.clone();
    let accepted = accepted.clone();
    file_thread::run(source.files.paths(), move || source.read_again(&accepted)).await.ok()
}

#[cfg(test)]
mod tests {
    use super::FileCondition::{Changing, Missing, Renewing, Unusable, Usable};
    use super::condition_to_report;

    #[test]
    fn a_torn_reading_is_a_renewal_only_briefly_and_with_complete_credentials_in_use() {
        let torn = || Unusable("the key file".to_owned());
        assert_eq!(condition_to_report(2, &Usable, torn()), Renewing);
        assert_eq!(condition_to_report(3, &Usable, torn()), torn());
        assert_eq!(condition_to_report(1, &Changing, torn()), Changing);
        assert_eq!(condition_to_report(1, &Missing(String::new()), torn()), Changing);
    }
}
