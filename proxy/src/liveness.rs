//! Checks that no worker is stuck, for `/livez` and the systemd watchdog.

use std::time::Duration;

use hawser_dataplane::WorkerPool;
use tokio::time::sleep;

const CHECKS_MAX: u32 = 100;
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Wakes every worker, and returns whether each then runs its event loop within two seconds.
pub(crate) async fn all_workers_respond(pool: &WorkerPool) -> bool {
    let turns = || pool.counters().map(|counters| counters.turns.get());
    let turns_before: Vec<_> = turns().collect();
    pool.wake();
    for _ in 0..CHECKS_MAX {
        sleep(CHECK_INTERVAL).await;
        if turns().zip(&turns_before).all(|(now, &before)| now != before) {
            return true;
        }
    }
    false
}
