//! Acts on what the workers report: hints go to the monitors, and the rest to the log at a
//! bounded rate.

use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hawser_health::judge::Hint;
use hawser_health::text;
use rustix::io::Errno;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tracing::warn;

use super::switchboard::Switchboard;
use hawser_dataplane::{DialError, FailedDial, Report, Symptom};

const LINE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(PartialEq, Eq, Hash)]
enum Topic {
    Unserved(u32),
    FlowLost(u32),
    Refusing,
}

/// For each topic: when it was last logged, and how often it has come up since.
#[derive(Default)]
struct Throttle(HashMap<Topic, (Instant, u32)>);

impl Throttle {
    /// If a line is due, what to add to it about those that were left out.
    fn admit(&mut self, now: Instant, topic: Topic) -> Option<String> {
        if let Some((_, skipped)) =
            self.0.get_mut(&topic).filter(|(at, _)| now < *at + LINE_INTERVAL)
        {
            *skipped += 1;
            return None;
        }
        Some(match self.0.insert(topic, (now, 0)) {
            Some((_, skipped @ 1..)) => format!(" (and {skipped} more since the last such line)"),
            _ => String::new(),
        })
    }
}

pub(super) fn follow(board: Rc<Switchboard>) -> io::Result<impl Future<Output = ()>> {
    // An eventfd reads like a pipe.
    let mut bell =
        pipe::Receiver::from_owned_fd_unchecked(board.pool().reports().waker().try_clone()?)?;
    Ok(async move {
        let mut throttle = Throttle::default();
        while bell.read_u64().await.is_ok() {
            for report in board.pool().reports().collect() {
                act(&board, &mut throttle, report);
            }
        }
    })
}

fn act(board: &Switchboard, throttle: &mut Throttle, report: Report) {
    let now = Instant::now();
    match report {
        Report::Symptom { service, backend, symptom } => {
            let hint = match symptom {
                Symptom::DialFailed => Hint::DialFailed,
                Symptom::DialSlow | Symptom::Unserved => Hint::DialSlow,
                Symptom::Reset | Symptom::Unanswered => Hint::Disturbance,
            };
            board.hint(service, backend, hint);
        }
        Report::Unserved { service, failures } => {
            let Some(more) = throttle.admit(now, Topic::Unserved(service)) else { return };
            let reason = describe(&failures);
            let service = board.name(service);
            warn!(
                event = "dial_failed",
                service = service.as_deref(),
                reason,
                "a client was reset{more}: {reason}"
            );
        }
        Report::FlowLost { service, backend } => {
            let Some(more) = throttle.admit(now, Topic::FlowLost(service)) else { return };
            let service = board.name(service);
            warn!(event = "flow_lost", service = service.as_deref(), %backend, "a connection was reset{more}: {backend} answers probes, but has acknowledged nothing on it for 30 s");
        }
        Report::Refusing(errno) => {
            let Some(more) = throttle.admit(now, Topic::Refusing) else { return };
            let reason = errno.map_or_else(
                || "the connection limit is reached".to_owned(),
                |errno| text::plain(&errno.into()),
            );
            let remedy = match errno {
                Some(_) => "raise the limit on open files",
                None => "raise --max-connections or the limit on open files",
            };
            warn!(
                event = "refusing",
                reason, "new clients are turned away{more}: {reason}; {remedy}"
            );
        }
    }
}

fn describe(failures: &[FailedDial]) -> String {
    if failures.is_empty() {
        return "no backend is known to be ready, other than any that an operator took out"
            .to_owned();
    }
    let each = failures.iter().map(|FailedDial { backend, proxy, cause }| {
        let cause = match *cause {
            DialError::Socket(Errno::ADDRNOTAVAIL) => {
                "this host has no free port or no address to reach it from".to_owned()
            }
            DialError::Socket(errno) if proxy.is_some() => {
                format!("is unreachable: {}", text::plain(&errno.into()))
            }
            DialError::Socket(errno) => text::plain(&errno.into()),
            DialError::Tunnel(refusal) => refusal.to_string(),
            DialError::TunnelSilent => "did not reach it in time".to_owned(),
            DialError::Withdrawn => "was not waited for".to_owned(),
        };
        let proxy = proxy.as_ref().map(|proxy| format!("{proxy} ")).unwrap_or_default();
        format!("{backend}: {proxy}{cause}")
    });
    each.collect::<Vec<_>>().join(", ")
}
