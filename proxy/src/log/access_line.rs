//! One line of the access log. Scripts depend on its fields, so they may only be added to.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::{Instant, SystemTime};

use hawser_dataplane::{EndedConnection, ResetCause};
use hawser_net::Address;
use serde::Serialize;

use super::format::LogFormat;

#[derive(Serialize)]
struct Line<'a> {
    timestamp: String,
    /// With these two, the line has the form of the other log's lines, and can share their file.
    level: &'static str,
    event: &'static str,
    service: &'a str,
    client: Option<SocketAddr>,
    backend: Option<Address>,
    bytes_from_client: u64,
    bytes_from_backend: u64,
    duration_seconds: f64,
    ended: &'static str,
}

/// Returns the line with its newline. `clock` and `now` are the same moment. The line has the time
/// at which the connection ended, however long it has waited in the queue.
pub(super) fn format(
    ended: &EndedConnection,
    format: LogFormat,
    clock: SystemTime,
    now: Instant,
) -> String {
    let record = &ended.record;
    // The formatter panics on a time before 1970.
    let ended_at = (clock - now.duration_since(ended.ended_at)).max(SystemTime::UNIX_EPOCH);
    let line = Line {
        timestamp: humantime::format_rfc3339_micros(ended_at).to_string(),
        level: "INFO",
        event: "connection",
        service: &ended.service,
        client: record.client,
        backend: record.backend,
        bytes_from_client: record.bytes[0],
        bytes_from_backend: record.bytes[1],
        duration_seconds: record.age.as_micros() as f64 / 1e6,
        ended: ended.reset.map_or("closed", ResetCause::label),
    };
    match format {
        LogFormat::Json => serde_json::to_string(&line).unwrap_or_default() + "\n",
        LogFormat::Text => format!(
            "{} service={} client={} backend={} bytes_from_client={} bytes_from_backend={} \
             duration_seconds={:.6} ended={}\n",
            line.timestamp,
            line.service,
            or_dash(line.client),
            or_dash(line.backend),
            line.bytes_from_client,
            line.bytes_from_backend,
            line.duration_seconds,
            line.ended
        ),
    }
}

fn or_dash(address: Option<impl Display>) -> String {
    address.map_or_else(|| "-".to_owned(), |address| address.to_string())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use hawser_dataplane::ConnectionRecord;

    use super::*;

    #[test]
    fn a_line_has_the_time_at_which_its_connection_ended() {
        let ended = EndedConnection {
            service: "web".into(),
            record: ConnectionRecord {
                client: "[::1]:5".parse().ok(),
                backend: None,
                age: Duration::from_millis(1500),
                bytes: [1, 2],
            },
            ended_at: Instant::now(),
            reset: Some(ResetCause::NoBackend),
        };
        let clock = SystemTime::UNIX_EPOCH + Duration::from_secs(60);
        let now = ended.ended_at + Duration::from_secs(20);
        assert_eq!(
            format(&ended, LogFormat::Text, clock, now),
            "1970-01-01T00:00:40.000000Z service=web client=[::1]:5 backend=- bytes_from_client=1 \
             bytes_from_backend=2 duration_seconds=1.500000 ended=dial_failed\n"
        );
    }
}
