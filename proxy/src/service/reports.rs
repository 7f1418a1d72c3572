//! Acts on what the workers report. Hints go to the monitors, and the rest goes to the log at a
//! bounded rate.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use hawser_dataplane::{DialError, FailedDial, Report, Symptom};
use hawser_health::judge::Hint;
use hawser_net::dial::SourceError;
use hawser_net::{Address, text};
use rustix::io::Errno;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tracing::{debug, warn};

use super::table::{ServiceId, ServiceTable};

/// Each topic gets at most one log line in this time.
const LINE_INTERVAL: Duration = Duration::from_secs(10);
/// `--log-level` selects the debug lines of dials by this name.
const DIAL_TARGET: &str = "hawser::dial";
/// The most failed dials that one log line describes.
const FAILURES_DESCRIBED_MAX: usize = 5;

#[derive(PartialEq, Eq, Hash)]
enum Topic {
    DialFailed(ServiceId),
    FlowLost(ServiceId),
    SourceUnusable(ServiceId),
    Refusing,
}

#[derive(Default)]
struct RateLimiter(HashMap<Topic, LastLine>);

struct LastLine {
    logged_at: Instant,
    suppressed_since: u32,
}

impl RateLimiter {
    /// Returns `None` if the line must be suppressed. Otherwise returns the text to add to it
    /// about the lines that were suppressed before it, which may be empty.
    fn admit(&mut self, now: Instant, topic: Topic) -> Option<String> {
        let mut suppressed = 0;
        if let Some(last) = self.0.get_mut(&topic) {
            if now < last.logged_at + LINE_INTERVAL {
                last.suppressed_since += 1;
                return None;
            }
            suppressed = last.suppressed_since;
        }
        self.0.insert(topic, LastLine { logged_at: now, suppressed_since: 0 });
        if suppressed == 0 {
            return Some(String::new());
        }
        Some(format!(" (and {suppressed} more since the last such line)"))
    }
}

struct ReportReader {
    table: Rc<ServiceTable>,
    limiter: RateLimiter,
}

/// Does what can fail, and returns the task that reads reports until it is dropped.
pub(super) fn task(table: Rc<ServiceTable>) -> io::Result<impl Future<Output = ()>> {
    // The waker is an eventfd, which tokio can read as if it were a pipe.
    let waker = table.pool().reports().waker().try_clone()?;
    let mut waker = pipe::Receiver::from_owned_fd_unchecked(waker)?;
    let mut reader = ReportReader { table: Rc::clone(&table), limiter: RateLimiter::default() };
    Ok(async move {
        while waker.read_u64().await.is_ok() {
            for report in table.pool().reports().receive_all() {
                reader.on_report(Instant::now(), report);
            }
        }
    })
}

impl ReportReader {
    fn on_report(&mut self, now: Instant, report: Report) {
        match report {
            Report::Symptom { service, backend, symptom } => self.hint(service, backend, symptom),
            Report::NoBackend { service, failures } => {
                self.log_failed_dials(now, service, &failures)
            }
            Report::FlowLost { service, backend } => self.log_lost_flow(now, service, backend),
            Report::SourceUnusable { service, source, destination, error } => {
                self.log_unusable_source(now, service, source, destination, error)
            }
            Report::Refusing(errno) => self.log_refusal(now, errno),
        }
    }

    fn hint(&self, id: ServiceId, backend: Address, symptom: Symptom) {
        let hint = match symptom {
            Symptom::DialFailed => Hint::DialFailed,
            Symptom::DialSlow | Symptom::NeverResponded => Hint::DialSlow,
            Symptom::Reset | Symptom::Unanswered => Hint::Disturbance,
        };
        if let Some(service) = self.table.services().get(&id) {
            debug!(
                target: DIAL_TARGET, event = "hint", service = service.name(), %backend,
                "{backend} {}", describe_symptom(symptom)
            );
            service.monitor.hint(backend, hint);
            if hint != Hint::Disturbance {
                service.moves.on_dial_trouble(backend);
            }
        }
    }

    fn log_failed_dials(&mut self, now: Instant, id: ServiceId, failures: &[FailedDial]) {
        let Some(more) = self.limiter.admit(now, Topic::DialFailed(id)) else { return };
        let reason = if failures.is_empty() {
            "no backend is known to be ready, other than any that an operator took out".to_owned()
        } else {
            describe_all(failures)
        };
        warn!(
            event = "dial_failed",
            service = self.table.name_of(id),
            reason,
            "a client was reset{more}: {reason}"
        );
    }

    fn log_lost_flow(&mut self, now: Instant, id: ServiceId, backend: Address) {
        let Some(more) = self.limiter.admit(now, Topic::FlowLost(id)) else { return };
        warn!(
            event = "flow_lost", service = self.table.name_of(id), %backend,
            "a connection was reset{more}: {backend} answers probes, but has acknowledged nothing \
             on it for 30 s"
        );
    }

    fn log_unusable_source(
        &mut self,
        now: Instant,
        id: ServiceId,
        source: IpAddr,
        destination: SocketAddr,
        error: SourceError,
    ) {
        // Workers leave most of these unreported, so a count of the suppressed lines would mislead.
        if self.limiter.admit(now, Topic::SourceUnusable(id)).is_none() {
            return;
        }
        let remedy = match error {
            SourceError::NotLocal => "add it to an interface, or remove it from --source",
            SourceError::NoFreePort => "add a --source, or widen net.ipv4.ip_local_port_range",
            SourceError::NoRoute => "check this host's routes, or remove it from --source",
        };
        let reason = format!("{source} {error}");
        warn!(
            event = "source_unusable", service = self.table.name_of(id), %source, reason,
            "a dial to {destination} passed over a source address: {reason}; {remedy}"
        );
    }

    /// `errno` is `None` if the client was refused at the connection limit.
    fn log_refusal(&mut self, now: Instant, errno: Option<Errno>) {
        let Some(more) = self.limiter.admit(now, Topic::Refusing) else { return };
        let (reason, remedy) = match errno {
            Some(errno) => (text::plain(&errno.into()), "raise the limit on open files"),
            None => (
                "the connection limit is reached".to_owned(),
                "raise --max-connections or the limit on open files",
            ),
        };
        warn!(event = "refusing", reason, "new clients are turned away{more}: {reason}; {remedy}");
    }
}

fn describe_symptom(symptom: Symptom) -> &'static str {
    match symptom {
        Symptom::DialFailed => "could not be dialled for a client",
        Symptom::DialSlow => "is slow to accept a dial for a client",
        Symptom::NeverResponded => "accepted a client's connection, and sent nothing on it",
        Symptom::Reset => "reset a client's connection",
        Symptom::Unanswered => "has left a client waiting",
    }
}

fn describe_all(failures: &[FailedDial]) -> String {
    let mut parts: Vec<_> = failures.iter().take(FAILURES_DESCRIBED_MAX).map(describe).collect();
    if failures.len() > parts.len() {
        parts.push(format!("and {}", text::count(failures.len() - parts.len(), "other backend")));
    }
    parts.join(", ")
}

fn describe(FailedDial { backend, proxy, cause }: &FailedDial) -> String {
    let cause = match *cause {
        DialError::Socket(Errno::ADDRNOTAVAIL) => {
            "this host has no free port or no address to reach it from".to_owned()
        }
        DialError::Socket(errno) if proxy.is_some() => {
            format!("is unreachable: {}", text::plain(&errno.into()))
        }
        DialError::Socket(errno) => text::plain(&errno.into()),
        DialError::Tunnel(refusal) => refusal.to_string(),
        DialError::TunnelTimeout => "did not reach it in time".to_owned(),
        DialError::Cancelled => "was not waited for".to_owned(),
    };
    match proxy {
        Some(proxy) => format!("{backend}: {proxy} {cause}"),
        None => format!("{backend}: {cause}"),
    }
}
