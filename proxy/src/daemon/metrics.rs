//! A snapshot as Prometheus series. They are made anew for each scrape, so none outlives its backend.

use std::collections::BTreeMap;
use std::time::SystemTime;

use hawser_health::BackendHealth;
use hawser_health::judge::State;
use prometheus::TextEncoder;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

use super::snapshot::{Service, Snapshot};
use crate::config::Sharing;
use hawser_dataplane::{DIAL_BUCKETS, DialHistogram, ResetCause, ServiceCounters};

type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
struct Families(BTreeMap<String, MetricFamily>);

pub(super) fn encode(snapshot: &Snapshot) -> String {
    let mut all = Families::default();
    let pool = snapshot.board.pool();
    all.gauge(
        "hawser_build_info",
        "The version and the driver in use.",
        &[("version", env!("CARGO_PKG_VERSION")), ("driver", pool.driver)],
        1.0,
    );
    all.gauge("hawser_connections", "Open client connections.", &[], pool.connections().into());
    all.gauge(
        "hawser_connections_limit",
        "Clients beyond this many are refused.",
        &[],
        pool.max_connections().into(),
    );
    for (worker, counters) in pool.counters().enumerate() {
        let worker = ("worker", &*worker.to_string());
        all.counter(
            "hawser_connections_total",
            "Client connections taken on.",
            &[worker],
            counters.connections.get(),
        );
        for (path, bytes) in [("copy", &counters.copied_bytes), ("splice", &counters.spliced_bytes)]
        {
            all.counter(
                "hawser_relayed_bytes_total",
                "Bytes relayed in both directions, by path.",
                &[worker, ("path", path)],
                bytes.get(),
            );
        }
    }
    for service in &snapshot.services {
        all.service(service);
        service.account.backends.iter().for_each(|backend| all.backend(service, backend));
        if service.view.sharing == Sharing::Inferred {
            all.as_upstream(service);
        }
    }
    TextEncoder::new()
        .encode_to_string(&all.0.into_values().collect::<Vec<_>>())
        .unwrap_or_default()
}

impl Families {
    fn service(&mut self, Service { view, account, ports }: &Service) {
        let service = ("service", &*view.name);
        for (reset, cause) in ResetCause::ALL {
            let count =
                view.counters.iter().map(|counters| counters.resets[reset as usize].get()).sum();
            self.counter(
                "hawser_resets_total",
                "Connections that ended with a reset, by cause.",
                &[service, ("cause", cause)],
                count,
            );
        }
        self.dials(
            "hawser_dial_duration_seconds",
            service,
            view.counters.iter().map(|counters| &**counters),
        );
        for port in ports {
            let labels = [service, ("address", &*port.address.to_string())];
            self.gauge(
                "hawser_listening",
                "Whether hawser is on the port.",
                &labels,
                port.listening.into(),
            );
            if port.shared {
                self.gauge(
                    "hawser_bypassing_connections",
                    "Connections that another listener on a shared port has.",
                    &labels,
                    port.bypassing as f64,
                );
            }
        }
        if let Some(age) = account.list_age {
            self.gauge(
                "hawser_discovery_age_seconds",
                "Time since a server last gave or confirmed the list.",
                &[service],
                age.as_secs_f64(),
            );
        }
        if let Some(expiry) = account.certificate_expiry {
            let seconds =
                expiry.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
            self.gauge(
                "hawser_certificate_expiry_timestamp_seconds",
                "When the probes' client certificate expires.",
                &[service],
                seconds,
            );
        }
    }

    fn backend(&mut self, Service { view, .. }: &Service, account: &BackendHealth) {
        let address = account.standing.backend.to_string();
        let [service, backend] = [("service", &*view.name), ("backend", &*address)];
        for state in State::ALL {
            let is_current = account.standing.state == state;
            self.gauge(
                "hawser_backend_state",
                "1 for the backend's state, 0 for the others.",
                &[service, backend, ("state", state.name())],
                is_current.into(),
            );
        }
        self.gauge(
            "hawser_backend_withheld",
            "Whether an operator has drained or evicted the backend.",
            &[service, backend],
            account.word.is_some().into(),
        );
        self.gauge(
            "hawser_backend_connections",
            "Connections to the backend.",
            &[service, backend],
            view.open(account.standing.backend).into(),
        );
        self.counter(
            "hawser_backend_evictions_total",
            "Times that the backend's connections were reset.",
            &[service, backend],
            account.standing.evictions.into(),
        );
        for evidence in &account.evidence {
            if let Some(latency) = evidence.latency {
                let labels = [service, backend, ("test", &*evidence.test.to_string())];
                self.gauge(
                    "hawser_probe_latency_seconds",
                    "How long the last answer to a probe took.",
                    &labels,
                    latency.as_secs_f64(),
                );
            }
        }
    }

    /// The built-in balancer's three series, under its names and with its values.
    fn as_upstream(&mut self, Service { view, account, .. }: &Service) {
        let program = view.name.split('-').next().unwrap_or_default();
        let name = ("name", &*view.name);
        let usable = account
            .backends
            .iter()
            .filter(|backend| backend.standing.usable && backend.standing.state == State::Ready);
        // The first of the busiest, as the order is best first.
        let active = usable
            .rev()
            .max_by_key(|backend| view.open(backend.standing.backend))
            .map(|backend| backend.standing.backend);
        for backend in account.backends.iter().filter(|backend| backend.source != "removed") {
            let address = backend.standing.backend;
            let health = match backend.standing.state {
                _ if Some(address) == active => 7,
                _ if backend.source == "fallback" => 2,
                State::Ready => 5,
                State::Recovering => 4,
                State::Unknown => 3,
                State::Leaving | State::Suspect | State::NotReady | State::Down => 1,
            };
            let labels = [name, ("server", &*address.to_string())];
            self.gauge(
                &format!("{program}_loadbalancer_server_health"),
                "1 failed, 2 standby, 3 unchecked, 4 recovering, 5 healthy, 7 active.",
                &labels,
                health.into(),
            );
            self.gauge(
                &format!("{program}_loadbalancer_server_connections"),
                "Connections to the server.",
                &labels,
                view.open(address).into(),
            );
        }
        self.dials(
            &format!("{program}_loadbalancer_dial_duration_seconds"),
            name,
            view.counters.iter().map(|counters| &**counters),
        );
    }

    fn dials<'a>(
        &mut self,
        name: &str,
        service: (&str, &str),
        workers: impl Iterator<Item = &'a ServiceCounters>,
    ) {
        let (succeeded, failed): (Vec<&DialHistogram>, Vec<_>) =
            workers.map(|worker| (&worker.dials_succeeded, &worker.dials_failed)).unzip();
        for (status, times) in [("success", succeeded), ("error", failed)] {
            let (mut histogram, mut buckets, mut count) = (Histogram::default(), Vec::new(), 0);
            for index in 0..=DIAL_BUCKETS {
                count += times.iter().map(|times| times.buckets[index].get()).sum::<u64>();
                let mut bucket = Bucket::default();
                bucket.set_upper_bound(f64::from(1 << index) / 1000.0);
                bucket.set_cumulative_count(count);
                buckets.extend((index < DIAL_BUCKETS).then_some(bucket));
            }
            histogram.set_bucket(buckets);
            histogram.set_sample_count(count);
            histogram.set_sample_sum(
                times.iter().map(|times| times.total_micros.get() as f64 / 1e6).sum(),
            );
            let help = "Time from accepting a client to reaching a backend or giving up.";
            self.add(name, help, MetricType::HISTOGRAM, &[service, ("status", status)], |metric| {
                metric.set_histogram(histogram)
            });
        }
    }

    fn gauge(&mut self, name: &str, help: &str, labels: Labels<'_>, value: f64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        self.add(name, help, MetricType::GAUGE, labels, |metric| metric.set_gauge(gauge));
    }

    fn counter(&mut self, name: &str, help: &str, labels: Labels<'_>, value: u64) {
        let mut counter = Counter::default();
        counter.set_value(value as f64);
        self.add(name, help, MetricType::COUNTER, labels, |metric| metric.set_counter(counter));
    }

    fn add(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        labels: Labels<'_>,
        fill: impl FnOnce(&mut Metric),
    ) {
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value.to_owned());
            pair
        };
        let mut metric = Metric::default();
        metric.set_label(labels.iter().map(pair).collect());
        fill(&mut metric);
        let family = self.0.entry(name.to_owned()).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(name.to_owned());
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family
        });
        family.mut_metric().push(metric);
    }
}
