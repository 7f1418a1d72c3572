//! Limits how much the events write to a disk, which on an edge node is often flash that wears out.

use std::time::{Duration, Instant};

/// This is 5.5 MB a day.
const BYTES_PER_SECOND: u32 = 64;
/// A quiet hour's allowance may be spent at once, so the events of one outage are not delayed.
const BURST: Duration = Duration::from_secs(3600);

pub(super) struct WriteBudget {
    /// When the allowance will have made up for everything that was written.
    paid_at: Instant,
    next_write: Instant,
}

impl WriteBudget {
    pub(super) fn new(now: Instant) -> Self {
        Self { paid_at: now, next_write: now }
    }

    pub(super) fn next_write(&self) -> Instant {
        self.next_write
    }

    pub(super) fn spend(&mut self, now: Instant, bytes: usize) {
        self.paid_at = self.paid_at.max(now) + Duration::from_secs(bytes as u64) / BYTES_PER_SECOND;
        self.next_write = now + (self.paid_at - now).saturating_sub(BURST);
    }

    pub(super) fn pause_until(&mut self, time: Instant) {
        self.next_write = time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_events_of_an_outage_are_written_at_once() {
        let now = Instant::now();
        let mut budget = WriteBudget::new(now);
        for _ in 0..500 {
            budget.spend(now, 300);
        }
        assert_eq!(budget.next_write(), now);
    }

    #[test]
    fn a_day_of_endless_events_writes_under_6_mb() {
        let start = Instant::now();
        let mut budget = WriteBudget::new(start);
        let mut total = 0;
        while budget.next_write() < start + Duration::from_secs(86_400) && total < 100_000_000 {
            budget.spend(budget.next_write(), 3000);
            total += 3000;
        }
        assert!((5_000_000..6_000_000).contains(&total), "{total}");
    }
}
