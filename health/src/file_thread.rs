//! Reads and writes files away from the health thread, with at most one thread for each file.
//!
//! A read from a hung disk cannot be cancelled, so its thread outlives the task that started it.
//! Each reload starts a service's tasks again, and without a lock each would leave one more thread
//! behind. The runtime's blocking pool is not used, because reloads and upgrades need it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::{io, thread};

use tokio::sync::oneshot;

const THREAD_NAME: &str = "file-io";

type FileLock = Arc<tokio::sync::Mutex<()>>;

/// Waits until no earlier work on the same `files` is running, and then runs `work` on a new
/// thread. It fails only if that thread cannot be started.
pub(crate) async fn run<T: Send + 'static>(
    files: Vec<PathBuf>,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let guard = lock_for(files).lock_owned().await;
    let (sender, result) = oneshot::channel();
    thread::Builder::new().name(THREAD_NAME.to_owned()).spawn(move || {
        let value = work();
        drop(guard);
        let _ = sender.send(value);
    })?;
    result.await.map_err(io::Error::other)
}

fn lock_for(files: Vec<PathBuf>) -> FileLock {
    static LOCKS: Mutex<BTreeMap<Vec<PathBuf>, FileLock>> = Mutex::new(BTreeMap::new());
    let mut locks = LOCKS.lock().unwrap_or_else(PoisonError::into_inner);
    // Only locks that are held or awaited are kept, which bounds the map.
    locks.retain(|_, lock| Arc::strong_count(lock) > 1);
    Arc::clone(locks.entry(files).or_default())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn work_that_hangs_is_not_started_again_and_delays_no_other_file() {
        let hung = || vec![PathBuf::from("hung")];
        let (release, released) = mpsc::channel::<()>();
        assert!(run(hung(), move || released.recv()).now_or_never().is_none());

        static STARTS: AtomicU32 = AtomicU32::new(0);
        let count = || STARTS.fetch_add(1, Ordering::SeqCst);
        for _ in 0..50 {
            assert!(run(hung(), count).now_or_never().is_none());
        }
        assert_eq!(run(vec!["other".into()], || 7).await.unwrap(), 7);

        drop(release);
        assert_eq!(run(hung(), count).await.unwrap(), 0, "an abandoned attempt was started");
    }
}
