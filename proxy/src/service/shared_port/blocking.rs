//! Runs the functions of the socket table off the health thread.

use std::io;

use tokio::task::spawn_blocking;

pub(super) async fn blocking<T: Send + 'static, E: From<io::Error> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    spawn_blocking(work).await.map_err(io::Error::from)?
}
