//! Our own state file, so that a node reboots into the last good list. Nothing that goes wrong
//! with it costs more than one warning.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{info, warn};

use super::formats::is_dialable;
use super::{LISTED_MAX, Target};
use crate::text;

const VERSION: u64 = 1;
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// How long the first probes wait for the file.
const LOAD_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct State {
    version: u64,
    /// The configured servers that the list belongs to.
    configured: Vec<String>,
    pub(super) servers: Vec<SocketAddr>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unusable {
    Damaged(String),
    /// Left as it is, for the release that wrote it.
    Newer(u64),
}

/// Reports what was remembered, then saves each new list.
pub(crate) async fn keep(
    service: String,
    path: PathBuf,
    configured: Vec<Target>,
    mut lists: watch::Receiver<Vec<SocketAddr>>,
    report: impl AsyncFn(Vec<SocketAddr>),
) {
    let mut configured: Vec<_> = configured.iter().map(Target::to_string).collect();
    configured.sort();
    let file = path.display().to_string();
    let complain = |reason: String| {
        warn!(event = "state_file", service, reason, "the state file {file} {reason}")
    };

    let (mut saved, mut has_warned) = (None, false);
    match load_before_probing(path.clone()).await {
        Ok(Some(state)) if state.is_about(&configured) => {
            report(saved.insert(state).servers.clone()).await
        }
        Ok(Some(_)) => info!(
            event = "state_file",
            service,
            reason = "is for another configured server",
            "the state file {file} is for another configured server, so it is not used"
        ),
        Ok(None) => {}
        Err(Unusable::Newer(version)) => {
            return complain(format!(
                "has format {version}, which is newer than this release; it is neither used nor changed"
            ));
        }
        Err(Unusable::Damaged(cause)) => {
            complain(format!("cannot be used ({cause}); it will be written anew"));
            has_warned = true;
        }
    }
    // Waking without a change retries a failed write.
    while !matches!(timeout(RETRY_AFTER, lists.changed()).await, Ok(Err(_))) {
        let state = State {
            version: VERSION,
            configured: configured.clone(),
            servers: lists.borrow_and_update().clone(),
        };
        if state.servers.is_empty() || saved.as_ref() == Some(&state) {
            continue;
        }
        let (path, copy) = (path.clone(), state.clone());
        match spawn_blocking(move || save(&path, &copy)).await.map_err(io::Error::from).flatten() {
            Ok(()) => (saved, has_warned) = (Some(state), false),
            Err(error) if !std::mem::replace(&mut has_warned, true) => {
                complain(format!(
                    "cannot be written ({}); the list will not survive a restart",
                    text::plain(&error)
                ));
            }
            Err(_) => {}
        }
    }
}

impl State {
    /// One server in common is enough: adding a `--backend` does not make it another cluster.
    fn is_about(&self, configured: &[String]) -> bool {
        self.configured == configured
            || self.configured.iter().any(|server| configured.contains(server))
    }
}

/// Holds up the thread, within a limit. A configured server that is down refuses faster than a
/// disk answers, and the first clients would be reset for want of any other.
async fn load_before_probing(path: PathBuf) -> Result<Option<State>, Unusable> {
    let ((sender, loaded), (done, is_done)) = (oneshot::channel(), mpsc::channel());
    spawn_blocking(move || {
        let _ = sender.send(load(&path));
        done.send(())
    });
    let _ = is_done.recv_timeout(LOAD_WAIT);
    loaded.await.unwrap_or(Ok(None))
}

fn load(path: &Path) -> Result<Option<State>, Unusable> {
    match text::read(path) {
        Ok(json) => parse(&json).map(Some),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(Unusable::Damaged(text::plain(&error))),
    }
}

pub(super) fn parse(json: &str) -> Result<State, Unusable> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    let damaged = |error: serde_json::Error| {
        Unusable::Damaged(format!("it is damaged at line {}", error.line()))
    };
    let Versioned { version } = serde_json::from_str(json).map_err(damaged)?;
    if version > VERSION {
        return Err(Unusable::Newer(version));
    }
    let mut state: State = serde_json::from_str(json).map_err(damaged)?;
    if state.servers.len() > LISTED_MAX {
        return Err(Unusable::Damaged(format!(
            "it lists more than the limit of {LISTED_MAX} servers"
        )));
    }
    state.servers.retain(is_dialable);
    Ok(state)
}

/// After a power cut the file is the old one or the new one, whole.
fn save(path: &Path, state: &State) -> io::Result<()> {
    let directory =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(directory)?;
    let temporary = path.with_added_extension("new");
    let _ = fs::remove_file(&temporary);
    let written = File::create_new(&temporary).and_then(|mut file| {
        file.write_all(format!("{}\n", serde_json::to_string_pretty(state)?).as_bytes())?;
        file.sync_all()?;
        fs::rename(&temporary, path)
    });
    if written.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    written.and_then(|()| File::open(directory)?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later release must open this, exactly as it stands.
    const FORMAT_1: &str = r#"{
  "version": 1,
  "configured": [
    "vip.example:6443"
  ],
  "servers": [
    "10.0.0.1:6443",
    "[fd00::1]:6443"
  ]
}
"#;

    fn load_text(json: &str) -> Result<Option<State>, Unusable> {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("state"), json).unwrap();
        load(&directory.path().join("state"))
    }

    #[test]
    fn format_1_is_read_and_written_back_the_same() {
        let state = load_text(FORMAT_1).unwrap().unwrap();
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("made/state.json");
        save(&path, &state).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), FORMAT_1);
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn an_address_that_no_server_can_have_is_dropped() {
        let state = parse(&FORMAT_1.replace("10.0.0.1", "0.0.0.0")).unwrap();
        assert_eq!(state.servers, ["[fd00::1]:6443".parse().unwrap()]);
    }

    #[test]
    fn every_truncation_is_damage_and_a_newer_format_is_not() {
        for length in 0..FORMAT_1.len() - 1 {
            assert!(
                matches!(load_text(&FORMAT_1[..length]), Err(Unusable::Damaged(_))),
                "{length}"
            );
        }
        assert_eq!(load_text(r#"{"version":2,"servers":{}}"#).err(), Some(Unusable::Newer(2)));
    }
}
