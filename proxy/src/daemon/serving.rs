//! Accepts the clients of the control and metrics sockets, within bounds.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

/// Past this the oldest is dropped, so idle clients cannot lock out a real one.
const CLIENTS_MAX: usize = 32;
/// A flood must leave this thread to the probes.
const ACCEPT_INTERVAL: Duration = Duration::from_millis(2);
const ERROR_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn serve<S, F: Future<Output = ()> + 'static>(
    accept: impl AsyncFn() -> io::Result<S>,
    answer: impl Fn(S) -> F,
) {
    let (mut tasks, mut clients) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let Ok(stream) = accept().await else {
            sleep(ERROR_PAUSE).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        clients.retain(|client| !client.is_finished());
        if clients.len() == CLIENTS_MAX {
            clients.pop_front().inspect(AbortHandle::abort);
        }
        clients.push_back(tasks.spawn_local(answer(stream)));
        sleep(ACCEPT_INTERVAL).await;
    }
}
