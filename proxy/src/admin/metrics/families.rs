//! Groups series by their name, as Prometheus's text format requires.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, prometheus_text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::{Metric, Registry};

pub(super) type Label<'a> = (&'static str, &'a str);

#[derive(Debug, Default)]
pub(super) struct Families(BTreeMap<String, Family>);

#[derive(Debug)]
struct Family {
    help: &'static str,
    series: Vec<Series>,
}

#[derive(Debug)]
struct Series {
    labels: Vec<(&'static str, String)>,
    value: Box<dyn Metric>,
}

impl Families {
    pub(super) fn gauge<N>(&mut self, name: &str, help: &'static str, labels: &[Label], value: N)
    where
        N: EncodeGaugeValue + fmt::Debug + Send + Sync + 'static,
    {
        self.add(name, help, labels, ConstGauge::new(value));
    }

    pub(super) fn counter(&mut self, name: &str, help: &'static str, labels: &[Label], value: u64) {
        self.add(name, help, labels, ConstCounter::new(value));
    }

    pub(super) fn add(
        &mut self,
        name: &str,
        help: &'static str,
        labels: &[Label],
        value: impl Metric,
    ) {
        let labels = labels.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        let family = self.0.entry(name.to_owned()).or_insert(Family { help, series: Vec::new() });
        family.series.push(Series { labels, value: Box::new(value) });
    }

    pub(super) fn into_text(self) -> String {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &registry);
        text
    }
}

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, family) in &self.0 {
            let Some(first) = family.series.first() else { continue };
            let kind = first.value.metric_type();
            // The encoder appends this suffix to the name of a counter.
            let name = name.strip_suffix("_total").unwrap_or(name);
            let mut encoder = encoder.encode_descriptor(name, family.help, None, kind)?;
            for series in &family.series {
                series.value.encode(encoder.encode_family(&series.labels)?)?;
            }
        }
        Ok(())
    }
}
