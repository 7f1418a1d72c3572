//! A file of the system's resolver, parsed once for all names and again only when it has changed.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use hawser_net::text::decode_lossy;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::error::ResolveError;
use crate::file_thread;

const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The lookups of this period share one look at the file's metadata.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// File times advance in steps. A file that changed this lately could change again and keep its time.
const TIME_STEP_MAX: Duration = Duration::from_millis(50);
/// The lines beyond this are ignored.
const BYTES_MAX: usize = 16 << 20;

pub(super) struct SystemFile<T> {
    path: &'static str,
    parse: fn(&str) -> T,
    last: Mutex<Option<Reading<T>>>,
}

struct Reading<T> {
    contents: Arc<T>,
    /// With `None`, the next check reads the file whatever its metadata say.
    version: Option<Version>,
    checked_at: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Version {
    device: u64,
    inode: u64,
    size: u64,
    /// Unlike the time of modification, this cannot be set back.
    changed_at: SystemTime,
}

impl<T: Send + Sync + 'static> SystemFile<T> {
    pub(super) const fn new(path: &'static str, parse: fn(&str) -> T) -> Self {
        Self { path, parse, last: Mutex::const_new(None) }
    }

    /// Returns what the file holds now. All its I/O and parsing is done on another thread.
    pub(super) async fn contents(&self) -> Result<Arc<T>, ResolveError> {
        match timeout(READ_TIMEOUT, self.check()).await {
            Ok(Ok(contents)) => Ok(contents),
            Ok(Err(error)) => Err(ResolveError::FileUnreadable { path: self.path, error }),
            Err(_) => Err(ResolveError::FileTimeout(self.path)),
        }
    }

    async fn check(&self) -> io::Result<Arc<T>> {
        let mut last = self.last.lock().await;
        let mut known = None;
        if let Some(reading) = &*last {
            if reading.checked_at.elapsed() < CHECK_INTERVAL {
                return Ok(Arc::clone(&reading.contents));
            }
            known = reading.version.map(|version| (version, Arc::clone(&reading.contents)));
        }
        let Self { path, parse, .. } = *self;
        let read = move || read_if_changed(path, parse, known);
        let reading = file_thread::run(vec![path.into()], read).await??;
        Ok(Arc::clone(&last.insert(reading).contents))
    }
}

fn read_if_changed<T>(
    path: &str,
    parse: fn(&str) -> T,
    known: Option<(Version, Arc<T>)>,
) -> io::Result<Reading<T>> {
    let version = fs::metadata(path).ok().and_then(|metadata| settled_version(&metadata));
    let contents = match known {
        Some((known_version, contents)) if Some(known_version) == version => contents,
        _ => Arc::new(parse(&read_text(path)?)),
    };
    Ok(Reading { contents, version, checked_at: Instant::now() })
}

fn settled_version(metadata: &Metadata) -> Option<Version> {
    let since_epoch =
        Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
    let changed_at = SystemTime::UNIX_EPOCH.checked_add(since_epoch)?;
    if changed_at.elapsed().is_ok_and(|age| age < TIME_STEP_MAX) {
        return None;
    }
    Some(Version {
        device: metadata.dev(),
        inode: metadata.ino(),
        size: metadata.len(),
        changed_at,
    })
}

/// A file that is missing or forbidden counts as empty. Any other error may pass, and taking the
/// file for empty then could give a name other addresses.
fn read_text(path: &str) -> io::Result<String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(BYTES_MAX as u64).read_to_end(&mut bytes));
    if let Err(error) = read {
        return match error.kind() {
            ErrorKind::NotFound
            | ErrorKind::PermissionDenied
            | ErrorKind::IsADirectory
            | ErrorKind::NotADirectory => Ok(String::new()),
            _ => Err(error),
        };
    }
    if bytes.len() == BYTES_MAX {
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
    }
    Ok(decode_lossy(&bytes))
}

#[cfg(test)]
mod tests {
    use std::thread::{self, ThreadId};

    use tokio::time::sleep;

    use super::*;

    #[tokio::test]
    async fn a_file_is_parsed_on_another_thread_and_only_when_it_has_changed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("hosts").to_str().unwrap().to_owned().leak();
        let file: SystemFile<(String, ThreadId)> =
            SystemFile::new(path, |text| (text.to_owned(), thread::current().id()));
        let later = async || {
            sleep(CHECK_INTERVAL).await;
            file.contents().await.unwrap()
        };
        assert_eq!(file.contents().await.unwrap().0, "");

        fs::write(file.path, b"\xEF\xBB\xBFone \xE9").unwrap();
        let first = later().await;
        assert_eq!(first.0, "one \u{fffd}");
        assert_ne!(first.1, thread::current().id());
        assert!(Arc::ptr_eq(&first, &later().await));

        fs::write(file.path, b"\xEF\xBB\xBFtwo \xE9").unwrap();
        assert_eq!(later().await.0, "two \u{fffd}");
    }
}
