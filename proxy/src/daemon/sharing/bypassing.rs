//! The count of connections that bypass us, for those who may ask for it often.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::census;

/// Counting reads every TCP socket of the host.
const REMEMBERED_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(in crate::daemon) struct Bypassing(Mutex<HashMap<SocketAddr, (Instant, usize)>>);

impl Bypassing {
    pub(in crate::daemon) async fn count(&self, address: SocketAddr) -> usize {
        let mut counts = self.0.lock().await;
        counts.retain(|_, (at, _)| at.elapsed() < REMEMBERED_FOR);
        if let Some(&(_, count)) = counts.get(&address) {
            return count;
        }
        let count = spawn_blocking(move || census::bypassing(address)).await.unwrap_or(0);
        counts.insert(address, (Instant::now(), count));
        count
    }
}
