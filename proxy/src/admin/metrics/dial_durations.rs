//! The histogram of dial times, summed over the workers.

use std::fmt;

use hawser_dataplane::{DIAL_BUCKETS, DialHistogram};
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::families::{Families, Label};
use crate::service::ServiceInfo;

const HELP: &str = "Time from accepting a client to reaching a backend or giving up.";

#[derive(Debug, Default)]
struct DialDurations {
    counts: [u64; DIAL_BUCKETS + 1],
    total_micros: u64,
}

/// Adds one histogram for the dials that succeeded, and one for those that failed.
pub(super) fn add(families: &mut Families, name: &str, label: Label, service: &ServiceInfo) {
    let mut succeeded = DialDurations::default();
    let mut failed = DialDurations::default();
    for worker in service.counters.iter() {
        succeeded.add(&worker.dials_succeeded);
        failed.add(&worker.dials_failed);
    }
    families.add(name, HELP, &[label, ("status", "success")], succeeded);
    families.add(name, HELP, &[label, ("status", "error")], failed);
}

impl DialDurations {
    fn add(&mut self, histogram: &DialHistogram) {
        for (count, bucket) in self.counts.iter_mut().zip(&histogram.buckets) {
            *count += bucket.get();
        }
        self.total_micros += histogram.total_micros.get();
    }
}

impl EncodeMetric for DialDurations {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let mut buckets = Vec::new();
        for (index, &count) in self.counts.iter().enumerate() {
            let upper_bound_seconds =
                if index < DIAL_BUCKETS { f64::from(1 << index) / 1000.0 } else { f64::INFINITY };
            buckets.push((upper_bound_seconds, count));
        }
        let total_seconds = self.total_micros as f64 / 1e6;
        let count = self.counts.iter().sum();
        encoder.encode_histogram::<NoLabelSet>(total_seconds, count, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
