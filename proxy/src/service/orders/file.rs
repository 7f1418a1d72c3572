//! The file in which a service's timed orders outlive a restart. A problem with it causes a
//! warning, and never stops the service.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hawser_net::text;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tracing::warn;

use super::timed_order::{ClockWentBack, Clocks, TimedOrder};
use crate::blocking_reader::BlockingReader;

const VERSION: u64 = 1;
/// A start waits this long for the file.
const LOAD_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u64,
    orders: Vec<TimedOrder>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error("{}", text::plain(.0))]
    Io(#[from] io::Error),
    #[error("it is not a regular file")]
    NotAFile,
    #[error("it is damaged at line {}", .0.line())]
    Damaged(#[from] serde_json::Error),
    #[error("it has format {0}, which this release does not know")]
    UnknownFormat(u64),
    #[error("its disk does not answer")]
    TimedOut,
}

pub(in crate::service) struct OrderFile {
    path: PathBuf,
    thread: BlockingReader,
    /// What the file holds, or `None` if that is not known.
    saved: Option<Vec<TimedOrder>>,
}

/// What a new service starts from.
#[derive(Default)]
pub(in crate::service) struct Saved {
    pub(super) file: Option<OrderFile>,
    pub(in crate::service) orders: Vec<TimedOrder>,
}

impl OrderFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, thread: BlockingReader::new(1), saved: None }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Reads the orders that are still in force.
    pub(in crate::service) async fn load(service: &str, path: PathBuf) -> Saved {
        let mut file = Self::new(path.clone());
        let reading = timeout(LOAD_TIMEOUT, file.thread.read("the orders", move || read(&path)));
        let result = match reading.await {
            Ok(Ok(result)) => result,
            _ => Err(FileError::TimedOut),
        };
        let saved = result.unwrap_or_else(|error| {
            file.warn(service, &format!("cannot be used ({error}), so its orders have ended"));
            Vec::new()
        });
        // A file that cannot be used counts as empty, so it stays until an order replaces it.
        file.saved = Some(saved.clone());

        let now = Clocks::read();
        let mut orders = Vec::new();
        for order in saved {
            let backend = order.backend;
            match order.resume(&now) {
                Ok(order) if order.remaining(&now).is_zero() => {}
                Ok(order) => orders.push(order),
                Err(ClockWentBack) => file.warn(
                    service,
                    &format!(
                        "has an order for {backend}, which ends now: the clock has gone back, so \
                         its remaining time is unknown"
                    ),
                ),
            }
        }
        Saved { file: Some(file), orders }
    }

    pub(super) fn holds(&self, orders: &[TimedOrder]) -> bool {
        self.saved.as_deref() == Some(orders)
    }

    /// With no orders, the file is removed. That works on a full disk too.
    pub(super) async fn save(&mut self, orders: Vec<TimedOrder>) -> Result<(), FileError> {
        self.saved = None;
        let path = self.path.clone();
        let contents = Contents { version: VERSION, orders: orders.clone() };
        let writing = self.thread.read("the orders", move || write(&path, &contents));
        writing.await.map_err(|_| FileError::TimedOut)??;
        self.saved = Some(orders);
        Ok(())
    }

    /// `reason` follows the file's name.
    pub(super) fn warn(&self, service: &str, reason: &str) {
        let file = self.path.display();
        warn!(event = "state_file", service, reason, "the state file {file} {reason}");
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn read(path: &Path) -> Result<Vec<TimedOrder>, FileError> {
    match fs::metadata(path) {
        Err(error) if is_absent(&error) => return Ok(Vec::new()),
        // Opening a named pipe would block the thread for good.
        Ok(metadata) if !metadata.is_file() => return Err(FileError::NotAFile),
        _ => {}
    }
    let contents: Contents = serde_json::from_str(&text::read(path)?)?;
    if contents.version != VERSION {
        return Err(FileError::UnknownFormat(contents.version));
    }
    Ok(contents.orders)
}

/// Replaces the file atomically: after a power cut it is either the old one or the new one.
fn write(path: &Path, contents: &Contents) -> io::Result<()> {
    let directory = path.parent().unwrap_or(Path::new("."));
    if contents.orders.is_empty() {
        match fs::remove_file(path) {
            Err(error) if is_absent(&error) => return Ok(()),
            result => result?,
        }
    } else {
        fs::create_dir_all(directory)?;
        let temporary = path.with_added_extension("new");
        let _ = fs::remove_file(&temporary);
        let mut file = File::create_new(&temporary)?;
        file.write_all(format!("{}\n", serde_json::to_string_pretty(contents)?).as_bytes())?;
        file.sync_all()?;
        fs::rename(&temporary, path)?;
    }
    File::open(directory)?.sync_all()
}
