//! Limits the threads that wait for one file to one.
//!
//! A read from a hung disk cannot be cancelled, so its thread outlives the task that started it.
//! Each reload that changes a service starts that service's tasks again, and without this lock
//! each would leave one more thread behind.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::OwnedMutexGuard;

type FileLock = Arc<tokio::sync::Mutex<()>>;

/// Waits until no other thread of this process is reading or writing `path`. The thread that then
/// does so must own the guard.
pub(super) async fn acquire(path: &Path) -> OwnedMutexGuard<()> {
    lock_for(path).lock_owned().await
}

fn lock_for(path: &Path) -> FileLock {
    static LOCKS: Mutex<BTreeMap<PathBuf, FileLock>> = Mutex::new(BTreeMap::new());
    let mut locks = LOCKS.lock().unwrap_or_else(PoisonError::into_inner);
    // Only locks that are held or awaited are kept, which bounds the map.
    locks.retain(|_, lock| Arc::strong_count(lock) > 1);
    Arc::clone(locks.entry(path.to_owned()).or_default())
}
