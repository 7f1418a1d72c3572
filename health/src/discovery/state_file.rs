//! hawser's own state file, which lets a node reboot into the last good list. A problem with the
//! file causes one warning, and never stops the service.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{info, warn};

use super::file_lock;
use super::listing::{LISTED_MAX, is_dialable};
use crate::{Target, text};

const VERSION: u64 = 1;
const SAVE_RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// How long the first probes wait for the file.
const LOAD_TIMEOUT: Duration = Duration::from_secs(2);
const LOADER_THREAD: &str = "state-file";

/// The contents of the file.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SavedList {
    version: u64,
    /// The configured servers that the list belongs to.
    configured: Vec<String>,
    pub(super) servers: Vec<SocketAddr>,
}

impl SavedList {
    /// One server in common is enough: adding a `--backend` does not make it another cluster.
    fn belongs_to(&self, configured: &[String]) -> bool {
        self.configured == configured
            || self.configured.iter().any(|server| configured.contains(server))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum LoadError {
    /// This holds the system's description of the error.
    #[error("{0}")]
    Unreadable(String),
    #[error("it is damaged at line {line}")]
    Malformed { line: usize },
    #[error("it lists more than the limit of {LISTED_MAX} servers")]
    TooManyServers,
    #[error("has format {0}, which is newer than this release")]
    NewerFormat(u64),
}

/// Keeps one service's list in its state file.
pub(crate) struct ListStore {
    service: String,
    path: PathBuf,
    /// The configured servers, sorted.
    configured: Vec<String>,
    /// What the file is known to hold.
    saved: Option<SavedList>,
    /// Whether a warning has been logged since the last successful write.
    has_warned: bool,
}

impl ListStore {
    pub(crate) fn new(service: String, path: PathBuf, configured: &[Target]) -> Self {
        let mut configured: Vec<_> = configured.iter().map(Target::to_string).collect();
        configured.sort();
        Self { service, path, configured, saved: None, has_warned: false }
    }

    /// Reports the list in the file, and then saves each of `lists` until that channel closes.
    pub(crate) async fn run(
        mut self,
        mut lists: watch::Receiver<Vec<SocketAddr>>,
        report: impl AsyncFn(Vec<SocketAddr>),
    ) {
        match load_before_probing(self.path.clone()).await {
            Ok(Some(list)) if list.belongs_to(&self.configured) => {
                report(list.servers.clone()).await;
                self.saved = Some(list);
            }
            Ok(Some(_)) => info!(
                event = "state_file",
                service = self.service,
                reason = "is for another configured server",
                "the state file {} is for another configured server, so it is not used",
                self.path.display()
            ),
            Ok(None) => {}
            // The file is left for the release that wrote it.
            Err(error @ LoadError::NewerFormat(_)) => {
                self.warn_once(&format!("{error}; it is neither used nor changed"));
                return;
            }
            Err(error) => {
                self.warn_once(&format!("cannot be used ({error}); it will be written anew"))
            }
        }
        loop {
            // After a timeout the same list is saved again, which retries a failed write.
            if let Ok(Err(_closed)) = timeout(SAVE_RETRY_INTERVAL, lists.changed()).await {
                return;
            }
            let servers = lists.borrow_and_update().clone();
            self.save_if_changed(servers).await;
        }
    }

    async fn save_if_changed(&mut self, servers: Vec<SocketAddr>) {
        let list = SavedList { version: VERSION, configured: self.configured.clone(), servers };
        if list.servers.is_empty() || self.saved.as_ref() == Some(&list) {
            return;
        }
        match save_in_background(self.path.clone(), list.clone()).await {
            Ok(()) => {
                self.saved = Some(list);
                self.has_warned = false;
            }
            Err(error) => self.warn_once(&format!(
                "cannot be written ({}); the list will not survive a restart",
                text::plain(&error)
            )),
        }
    }

    fn warn_once(&mut self, reason: &str) {
        if self.has_warned {
            return;
        }
        self.has_warned = true;
        let file = self.path.display();
        warn!(
            event = "state_file",
            service = self.service,
            reason,
            "the state file {file} {reason}"
        );
    }
}

/// Loads the file, and blocks the health thread meanwhile for up to `LOAD_TIMEOUT`, so that no
/// probe runs first. A configured server that is down refuses faster than a disk answers, and the
/// first clients would be reset because no other backend is known yet.
async fn load_before_probing(path: PathBuf) -> Result<Option<SavedList>, LoadError> {
    let guard = file_lock::acquire(&path).await;
    let (result_sender, result) = oneshot::channel();
    let (done_sender, done) = mpsc::channel();
    // The load has its own thread, so that hung state files cannot fill the runtime's blocking
    // pool, which reloads and upgrades need.
    let loader = thread::Builder::new().name(LOADER_THREAD.to_owned()).spawn(move || {
        let _ = result_sender.send(load(&path));
        drop(guard);
        let _ = done_sender.send(());
    });
    loader.map_err(|error| LoadError::Unreadable(text::plain(&error)))?;
    let _ = done.recv_timeout(LOAD_TIMEOUT);
    result.await.unwrap_or(Ok(None))
}

/// Returns `None` if there is no file.
fn load(path: &Path) -> Result<Option<SavedList>, LoadError> {
    match text::read(path) {
        Ok(json) => parse(&json).map(Some),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(LoadError::Unreadable(text::plain(&error))),
    }
}

pub(super) fn parse(json: &str) -> Result<SavedList, LoadError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    let malformed = |error: serde_json::Error| LoadError::Malformed { line: error.line() };
    let Versioned { version } = serde_json::from_str(json).map_err(malformed)?;
    if version > VERSION {
        return Err(LoadError::NewerFormat(version));
    }
    let mut list: SavedList = serde_json::from_str(json).map_err(malformed)?;
    if list.servers.len() > LISTED_MAX {
        return Err(LoadError::TooManyServers);
    }
    list.servers.retain(is_dialable);
    Ok(list)
}

async fn save_in_background(path: PathBuf, list: SavedList) -> io::Result<()> {
    let guard = file_lock::acquire(&path).await;
    let saving = spawn_blocking(move || {
        let _guard = guard;
        save(&path, &list)
    });
    saving.await?
}

/// Replaces the file atomically: after a power cut it is either the old one or the new one.
fn save(path: &Path, list: &SavedList) -> io::Result<()> {
    let directory = match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    };
    fs::create_dir_all(directory)?;
    let temporary = path.with_added_extension("new");
    let _ = fs::remove_file(&temporary);
    if let Err(error) = write_synced(&temporary, list).and_then(|()| fs::rename(&temporary, path)) {
        let _ = fs::remove_file(&temporary);
        return Err(error);
    }
    File::open(directory)?.sync_all()
}

fn write_synced(path: &Path, list: &SavedList) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(format!("{}\n", serde_json::to_string_pretty(list)?).as_bytes())?;
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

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

    fn load_text(json: &str) -> Result<Option<SavedList>, LoadError> {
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
                matches!(load_text(&FORMAT_1[..length]), Err(LoadError::Malformed { .. })),
                "{length}"
            );
        }
        assert_eq!(
            load_text(r#"{"version":2,"servers":{}}"#).err(),
            Some(LoadError::NewerFormat(2))
        );
    }

    /// Each reload of a service aborts the task that loads its file, and starts another.
    #[tokio::test]
    async fn a_file_that_never_answers_holds_one_thread_however_often_it_is_loaded() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state");
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
        for _ in 0..3 {
            assert!(load_before_probing(path.clone()).now_or_never().is_none());
        }
        let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
        let names =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
        assert_eq!(names.filter(|name| name.trim() == LOADER_THREAD).count(), 1);
    }
}
