//! The byte count and latencies of one run.

use std::time::Duration;

use hdrhistogram::Histogram;

const LATENCY_MAX: Duration = Duration::from_secs(3600);

pub(crate) struct RunStats {
    /// The bytes in both directions of every exchange that was completed and checked.
    pub(crate) bytes: u64,
    pub(crate) elapsed: Duration,
    latency_ns: Histogram<u64>,
}

impl Default for RunStats {
    fn default() -> Self {
        let latency_ns = Histogram::new_with_max(LATENCY_MAX.as_nanos() as u64, 3);
        Self { bytes: 0, elapsed: Duration::ZERO, latency_ns: latency_ns.expect("valid bounds") }
    }
}

impl RunStats {
    pub(super) fn record(&mut self, bytes: u64, latency: Option<Duration>) {
        self.bytes += bytes;
        if let Some(latency) = latency {
            self.latency_ns.saturating_record(latency.as_nanos() as u64);
        }
    }

    /// Returns the number of timed exchanges. Bulk transfers are not timed.
    pub(crate) fn requests(&self) -> u64 {
        self.latency_ns.len()
    }

    pub(crate) fn requests_per_second(&self) -> f64 {
        self.requests() as f64 / self.elapsed.as_secs_f64()
    }

    pub(crate) fn gigabits_per_second(&self) -> f64 {
        self.bytes as f64 * 8e-9 / self.elapsed.as_secs_f64()
    }

    pub(crate) fn latency_us(&self, percentile: f64) -> f64 {
        self.latency_ns.value_at_percentile(percentile) as f64 / 1e3
    }
}
