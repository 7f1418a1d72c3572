//! hawser's own state file, which lets a node reboot into the last good list. A problem with the
//! file causes one warning, and never stops the service.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::{info, warn};

use super::cluster::Cluster;
use super::listing::{LISTED_MAX, is_dialable};
use crate::credentials::ClusterCa;
use crate::probe::EtcdClusterId;
use crate::{file_thread, text};

const VERSION: u64 = 1;
const SAVE_RETRY_INTERVAL: Duration = Duration::from_secs(30);

/// A list as it is saved and remembered.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct StoredList {
    pub(crate) servers: Vec<SocketAddr>,
    pub(crate) etcd_cluster: Option<EtcdClusterId>,
}

/// The contents of the file.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SavedList {
    version: u64,
    /// The configured servers that the list belongs to.
    configured: Vec<String>,
    pub(super) servers: Vec<SocketAddr>,
    /// The fingerprints of the CAs that the list belongs to. Release 0.1.0 does not write them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ca: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    etcd_cluster: Option<EtcdClusterId>,
}

impl SavedList {
    fn new(cluster: &Cluster, list: StoredList) -> Self {
        Self {
            version: VERSION,
            configured: cluster.configured.clone(),
            servers: list.servers,
            ca: match &cluster.ca {
                ClusterCa::Known(fingerprints) => fingerprints.clone(),
                ClusterCa::Unknown | ClusterCa::Absent => Vec::new(),
            },
            etcd_cluster: list.etcd_cluster,
        }
    }

    /// Says why the list must not be used in `cluster`, in words that follow the file's name.
    fn why_foreign(&self, cluster: &Cluster) -> Option<&'static str> {
        let ca =
            if self.ca.is_empty() { ClusterCa::Unknown } else { ClusterCa::Known(self.ca.clone()) };
        let own = Cluster { ca, configured: self.configured.clone() };
        if cluster.continues(&own) {
            None
        } else if !cluster.shares_a_server_with(&own) {
            Some("is for another configured server")
        } else if cluster.ca == ClusterCa::Absent {
            Some("may be for another cluster, since this node has no CA yet")
        } else {
            Some("is for a cluster with another CA")
        }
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
    cluster: Cluster,
    /// What the file is known to hold.
    saved: Option<SavedList>,
    /// Whether a warning has been logged since the last successful write.
    has_warned: bool,
}

impl ListStore {
    pub(crate) fn new(service: String, path: PathBuf, cluster: Cluster) -> Self {
        Self { service, path, cluster, saved: None, has_warned: false }
    }

    /// Reports the list in the file, or that there is none to use. It then saves each of `lists`
    /// until that channel closes.
    pub(crate) async fn run(
        mut self,
        mut lists: watch::Receiver<StoredList>,
        report: impl AsyncFn(Option<StoredList>),
    ) {
        let mut remembered = None;
        match load_in_background(self.path.clone()).await {
            Ok(Some(list)) => {
                if let Some(reason) = list.why_foreign(&self.cluster) {
                    let file = self.path.display();
                    info!(
                        event = "state_file",
                        service = self.service,
                        reason,
                        "the state file {file} {reason}, so it is not used"
                    );
                } else {
                    let servers = list.servers.clone();
                    remembered = Some(StoredList { servers, etcd_cluster: list.etcd_cluster });
                    self.saved = Some(list);
                }
            }
            Ok(None) => {}
            // The file is left for the release that wrote it.
            Err(error @ LoadError::NewerFormat(_)) => {
                self.warn_once(&format!("{error}; it is neither used nor changed"));
                report(None).await;
                return;
            }
            Err(error) => {
                self.warn_once(&format!("cannot be used ({error}); it will be written anew"))
            }
        }
        report(remembered).await;
        loop {
            // After a timeout the same list is saved again, which retries a failed write.
            if let Ok(Err(_closed)) = timeout(SAVE_RETRY_INTERVAL, lists.changed()).await {
                return;
            }
            let list = lists.borrow_and_update().clone();
            self.save_if_changed(list).await;
        }
    }

    async fn save_if_changed(&mut self, list: StoredList) {
        let list = SavedList::new(&self.cluster, list);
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

async fn load_in_background(path: PathBuf) -> Result<Option<SavedList>, LoadError> {
    let loading = file_thread::run(vec![path.clone()], move || load(&path));
    loading.await.map_err(|error| LoadError::Unreadable(text::plain(&error)))?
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
    file_thread::run(vec![path.clone()], move || save(&path, &list)).await?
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

    #[test]
    fn a_list_is_used_only_under_its_own_ca_and_server() {
        let cluster = |ca, server: &str| Cluster::new(ca, &[server.parse().unwrap()]);
        let ca = |name: &str| ClusterCa::Known(vec![name.to_owned()]);
        let own = cluster(ca("old"), "vip.example:6443");
        let list = StoredList { servers: Vec::new(), etcd_cluster: Some(EtcdClusterId(u64::MAX)) };
        let written = SavedList::new(&own, list);
        let saved = parse(&serde_json::to_string(&written).unwrap()).unwrap();
        assert!(saved == written);
        let released = parse(FORMAT_1).unwrap();

        for (now, uses_saved, uses_released) in [
            (own, true, true),
            (cluster(ClusterCa::Unknown, "vip.example:6443"), true, true),
            (cluster(ca("new"), "vip.example:6443"), false, true),
            (cluster(ClusterCa::Absent, "vip.example:6443"), false, false),
            (cluster(ca("old"), "other.example:6443"), false, false),
        ] {
            assert_eq!(saved.why_foreign(&now).is_none(), uses_saved, "{now:?}");
            assert_eq!(released.why_foreign(&now).is_none(), uses_released, "{now:?}");
        }
    }
}
