//! Running totals. Each has one worker that writes it, and any thread may read it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The number of bounded buckets in a [`DialHistogram`]. Bucket `n` ends at `2^n` ms, as in the
/// metrics of RKE2 and k3s.
pub const DIAL_BUCKETS: usize = 15;

/// One worker's totals over all services.
#[derive(Default)]
pub struct WorkerCounters {
    /// Iterations of the event loop. It rises whenever the worker is woken, so it shows liveness.
    pub turns: Counter,
    /// Clients for which the worker began a dial.
    pub connections: Counter,
    /// Those of `connections` that this worker accepted itself.
    pub local_connections: Counter,
    /// Clients that were reset at once, at the connection limit or for want of a descriptor.
    pub refused: Counter,
    /// Connections that have left the worker.
    pub(crate) closes: Counter,
    /// Bytes relayed through a buffer, in both directions.
    pub copied_bytes: Counter,
    /// Bytes relayed through a pipe, in both directions.
    pub spliced_bytes: Counter,
    /// Results of accepts, receives and polls that io_uring delivered.
    pub completions: Counter,
    /// Those of the completions that came from a multishot receive.
    pub multishot_receives: Counter,
    /// Receives that found every buffer in use, and had to wait for one.
    pub buffer_shortages: Counter,
    /// System calls that submitted several sends to io_uring.
    pub send_batches: Counter,
    /// The sends in those batches.
    pub batched_sends: Counter,
    /// Queued sends that their sink did not take whole.
    pub short_sends: Counter,
    /// Receives that arrived after their direction had stopped reading for a stalled reader.
    pub late_receives: Counter,
    /// Times that the timer had a transfer read below its low-water mark.
    pub tail_releases: Counter,
    /// Times that the worker polled for an event instead of sleeping at once.
    pub busy_polls: Counter,
}

/// One worker's totals for one service.
#[derive(Default)]
pub struct ServiceCounters {
    /// The time that dials took to reach a backend.
    pub dials_succeeded: DialHistogram,
    /// The time that dials took to fail.
    pub dials_failed: DialHistogram,
    /// Connections that ended with a RST, indexed by [`ResetCause`].
    pub resets: [Counter; ResetCause::ALL.len()],
}

impl ServiceCounters {
    pub(crate) fn count_reset(&self, cause: ResetCause) {
        self.resets[cause as usize].add(1);
    }
}

/// What a backend has carried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BackendTotals {
    /// The connections that have reached it.
    pub connections: u64,
    /// The bytes read from its clients, and then those read from it.
    pub bytes: [u64; 2],
}

/// One worker's share of a backend's totals. A session adds its bytes in each flow scan and when it
/// leaves the worker, so that a message costs no write here.
#[derive(Default)]
pub(crate) struct BackendCounters {
    pub(crate) connections: Counter,
    pub(crate) bytes: [Counter; 2],
}

impl BackendCounters {
    pub(crate) fn add_to(&self, totals: &mut BackendTotals) {
        totals.connections = totals.connections.wrapping_add(self.connections.get());
        for (total, bytes) in totals.bytes.iter_mut().zip(&self.bytes) {
            *total = total.wrapping_add(bytes.get());
        }
    }
}

/// A histogram of the time from accepting a client to the end of its dial.
#[derive(Default)]
pub struct DialHistogram {
    /// The dials in each bucket, not cumulative. The last bucket has no upper bound.
    pub buckets: [Counter; DIAL_BUCKETS + 1],
    /// The sum of all the times.
    pub total_micros: Counter,
}

impl DialHistogram {
    pub(crate) fn add(&self, elapsed: Duration) {
        let millis = elapsed.as_micros().div_ceil(1000);
        let bucket = millis.next_power_of_two().ilog2() as usize;
        self.buckets[bucket.min(DIAL_BUCKETS)].add(1);
        self.total_micros.add(elapsed.as_micros() as usize);
    }
}

/// Why a connection ended with a RST.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResetCause {
    /// Its backend was evicted.
    Evicted,
    /// The backend's leg was reset or timed out.
    ByBackend,
    /// The client's leg was reset or timed out.
    ByClient,
    /// The backend stopped acknowledging this connection while it still answered probes.
    FlowLost,
    /// No backend could be reached.
    NoBackend,
    /// The worker stopped while the connection was open.
    Stopping,
    /// It was healthy, and was reset so that its client would return to a better backend.
    Moved,
    /// It carried nothing for its service's idle timeout.
    Idle,
}

impl ResetCause {
    /// Every cause with its label in the metrics, in the order of [`ServiceCounters::resets`].
    pub const ALL: [(Self, &str); 8] = [
        (Self::Evicted, "evicted"),
        (Self::ByBackend, "backend"),
        (Self::ByClient, "client"),
        (Self::FlowLost, "flow_lost"),
        (Self::NoBackend, "dial_failed"),
        (Self::Stopping, "stopping"),
        (Self::Moved, "moved"),
        (Self::Idle, "idle"),
    ];

    /// Returns the cause's name in the metrics and in the access log.
    pub fn label(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

/// A total that only one thread writes, so that counting needs no locked instruction.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, amount: usize) {
        self.0.store(self.get().wrapping_add(amount as u64), Relaxed);
    }

    /// Returns the total so far.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_causes_are_listed_in_the_order_of_their_numbers() {
        for (index, (cause, _)) in ResetCause::ALL.into_iter().enumerate() {
            assert_eq!(cause as usize, index);
        }
    }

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
