//! Caches the count of bypassing connections, which `status` and the metrics may ask for often.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::socket_table;

/// Counting reads every TCP socket of the host, so a count is reused for this long.
const MAX_AGE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct BypassCache(Mutex<HashMap<SocketAddr, Count>>);

struct Count {
    connections: usize,
    counted_at: Instant,
}

impl BypassCache {
    pub(crate) async fn count(&self, address: SocketAddr) -> usize {
        let mut counts = self.0.lock().await;
        counts.retain(|_, count| count.counted_at.elapsed() < MAX_AGE);
        if let Some(count) = counts.get(&address) {
            return count.connections;
        }
        let counting = spawn_blocking(move || socket_table::bypassing_connections(address));
        let connections = counting.await.unwrap_or(0);
        counts.insert(address, Count { connections, counted_at: Instant::now() });
        connections
    }
}
