//! The single-threaded tokio runtime on which everything but the workers runs.

use tokio::runtime::Builder;
use tokio::task::LocalSet;

use crate::failure::Failure;

/// These threads read files and the kernel's tables. A hung disk must not add threads without end.
const BLOCKING_THREADS_MAX: usize = 32;

/// Makes the calling thread the health thread until `work` ends.
pub(crate) fn run<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = Builder::new_current_thread()
        .max_blocking_threads(BLOCKING_THREADS_MAX)
        .enable_all()
        .build()
        .map_err(Failure::cannot("start the health thread"))?;
    let result = LocalSet::new().block_on(&runtime, work);
    // A read from a hung disk must not hold up the exit.
    runtime.shutdown_background();
    result
}
