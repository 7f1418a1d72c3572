//! Running totals. Each has one worker that writes it, and any thread may read it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Bucket `n` of a dial histogram ends at `2^n` ms, as in RKE2 and k3s. One more takes the rest.
pub const DIAL_BUCKETS: usize = 15;

#[derive(Default)]
pub struct Counters {
    /// Goes up whenever the worker is woken, which shows that it is alive.
    pub turns: Counter,
    pub connections: Counter,
    pub copied_bytes: Counter,
    pub spliced_bytes: Counter,
}

/// One worker's, for one service.
#[derive(Default)]
pub struct ServiceCounters {
    pub dials_succeeded: DialHistogram,
    pub dials_failed: DialHistogram,
    /// By `Reset`.
    pub resets: [Counter; ResetCause::ALL.len()],
}

/// From accepting a client to reaching a backend or giving up.
#[derive(Default)]
pub struct DialHistogram {
    pub buckets: [Counter; DIAL_BUCKETS + 1],
    pub total_micros: Counter,
}

impl DialHistogram {
    pub(super) fn add(&self, took: Duration) {
        let millis = took.as_micros().div_ceil(1000);
        self.buckets[(millis.next_power_of_two().ilog2() as usize).min(DIAL_BUCKETS)].add(1);
        self.total_micros.add(took.as_micros() as usize);
    }
}

/// Why a connection ended with a RST.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResetCause {
    Evicted,
    ByBackend,
    ByClient,
    FlowLost,
    Unserved,
    Stopping,
}

impl ResetCause {
    pub const ALL: [(Self, &str); 6] = [
        (Self::Evicted, "evicted"),
        (Self::ByBackend, "backend"),
        (Self::ByClient, "client"),
        (Self::FlowLost, "flow_lost"),
        (Self::Unserved, "dial_failed"),
        (Self::Stopping, "stopping"),
    ];
}

/// Has one writer, so counting needs no locked instruction.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub(super) fn add(&self, amount: usize) {
        self.0.store(self.get().wrapping_add(amount as u64), Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dial_falls_in_the_first_bucket_that_holds_it() {
        for (micros, bucket) in
            [(0, 0), (1_000, 0), (1_001, 1), (4_000, 2), (16_384_000, 14), (99_000_000, 15)]
        {
            let times = DialHistogram::default();
            times.add(Duration::from_micros(micros));
            assert_eq!(times.buckets[bucket].get(), 1, "{micros}");
        }
    }
}
