//! The queue that carries the workers' reports to the health thread.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::message_queue::MessageQueue;
use crate::report::Report;

const CAPACITY: usize = 512;
/// Reports that lead only to a log line may fill this much of the queue. A storm of refused clients
/// then leaves room for symptoms, on which a quick failover depends.
const LOG_REPORTS_MAX: usize = 256;

/// A bounded queue of [`Report`]s. Sending never waits.
pub struct ReportQueue {
    queue: MessageQueue<Report>,
    dropped_symptoms: AtomicU64,
    dropped_others: AtomicU64,
}

impl ReportQueue {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            queue: MessageQueue::new(CAPACITY)?,
            dropped_symptoms: AtomicU64::new(0),
            dropped_others: AtomicU64::new(0),
        })
    }

    /// Queues the report, or counts it as dropped.
    pub(crate) fn send(&self, report: Report) {
        if matches!(report, Report::Symptom { .. }) {
            if self.queue.try_send(report).is_err() {
                self.dropped_symptoms.fetch_add(1, Relaxed);
            }
        } else if self.queue.len() >= LOG_REPORTS_MAX || self.queue.try_send(report).is_err() {
            self.dropped_others.fetch_add(1, Relaxed);
        }
    }

    /// Returns an eventfd that is readable while reports may be waiting.
    pub fn waker(&self) -> Arc<OwnedFd> {
        self.queue.waker()
    }

    /// Clears the eventfd, and returns the reports that are waiting now.
    pub fn receive_all(&self) -> impl Iterator<Item = Report> {
        self.queue.receive_all()
    }

    /// Returns how many symptoms found the queue full.
    pub fn dropped_symptoms(&self) -> u64 {
        self.dropped_symptoms.load(Relaxed)
    }

    /// Returns how many other reports found their part of the queue full.
    pub fn dropped_others(&self) -> u64 {
        self.dropped_others.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use hawser_net::Address;

    use super::*;
    use crate::report::Symptom;

    fn symptom() -> Report {
        let backend = Address::Ip(([127, 0, 0, 1], 6443).into());
        Report::Symptom { service: 0, backend, symptom: Symptom::Unanswered }
    }

    #[test]
    fn a_storm_of_refusals_leaves_room_for_symptoms() {
        let reports = ReportQueue::new().unwrap();
        for _ in 0..10_000 {
            reports.send(Report::Refusing(None));
        }
        for _ in 0..300 {
            reports.send(symptom());
        }

        let symptoms = reports.receive_all().filter(|it| matches!(it, Report::Symptom { .. }));
        assert_eq!(symptoms.count(), 256);
        assert_eq!(reports.dropped_symptoms(), 300 - 256);
        assert_eq!(reports.dropped_others(), 10_000 - 256);
    }
}
