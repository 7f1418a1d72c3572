//! Reads files off the health thread, with a timeout and a limit on the threads that it may use.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::failure::{Diagnostic, FailureKind};

const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// A read from a hung disk cannot be cancelled, and keeps its thread. Once all of a reader's
/// threads are stuck, further reads fail at once and start none.
pub(crate) struct BlockingReader {
    threads: Arc<Semaphore>,
}

#[derive(Debug, thiserror::Error)]
#[error("{what} cannot be read in time")]
pub(crate) struct ReadTimedOut {
    what: &'static str,
}

impl Diagnostic for ReadTimedOut {
    fn kind(&self) -> FailureKind {
        FailureKind::Runtime
    }

    fn remedy(&self) -> Option<String> {
        Some("look for a hung disk or mount, or a pipe in place of a file".to_owned())
    }
}

impl BlockingReader {
    pub(crate) fn new(threads_max: usize) -> Self {
        Self { threads: Arc::new(Semaphore::new(threads_max)) }
    }

    /// `what` names the files in the error.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        what: &'static str,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ReadTimedOut> {
        let Ok(permit) = Arc::clone(&self.threads).try_acquire_owned() else {
            return Err(ReadTimedOut { what });
        };
        let reading = spawn_blocking(move || {
            let _permit = permit;
            read()
        });
        match timeout(READ_TIMEOUT, reading).await {
            Ok(Ok(result)) => Ok(result),
            _ => Err(ReadTimedOut { what }),
        }
    }
}
