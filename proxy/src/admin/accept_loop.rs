//! Accepts the clients of an admin socket, with a limit on their number and their rate.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

/// Beyond this many the oldest client is dropped, so idle clients cannot lock out a real one.
const CLIENTS_MAX: usize = 32;
/// This pause after each accept leaves the health thread time for probes during a flood.
const ACCEPT_INTERVAL: Duration = Duration::from_millis(2);
const ERROR_PAUSE: Duration = Duration::from_millis(100);

/// Runs `serve` for each client in a task of its own. Dropping this future ends those tasks.
pub(super) async fn run<S, F: Future<Output = ()> + 'static>(
    accept: impl AsyncFn() -> io::Result<S>,
    serve: impl Fn(S) -> F,
) {
    let mut tasks = JoinSet::new();
    let mut clients: VecDeque<AbortHandle> = VecDeque::new();
    loop {
        let Ok(stream) = accept().await else {
            sleep(ERROR_PAUSE).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        clients.retain(|client| !client.is_finished());
        if clients.len() == CLIENTS_MAX
            && let Some(oldest) = clients.pop_front()
        {
            oldest.abort();
        }
        clients.push_back(tasks.spawn_local(serve(stream)));
        sleep(ACCEPT_INTERVAL).await;
    }
}
