//! Turns replies and errors into the outcomes that the judge understands.

use std::time::Duration;

use hyper::StatusCode;

use super::etcd::EtcdView;
use crate::judge::Outcome;
use crate::text::printable;
use crate::transport::{Fault, Reply, TransportError};

/// The result of one probe.
pub(crate) struct Answer {
    pub(crate) outcome: Outcome,
    /// How long the probe's slowest exchange took, if the probe completed one.
    pub(crate) latency: Option<Duration>,
    /// Whether the probe failed because the server's certificate is not signed by our CA.
    pub(crate) has_other_ca: bool,
    /// What an etcd member that passed readiness said of its cluster.
    pub(crate) etcd: Option<EtcdView>,
}

impl Answer {
    /// Makes the outcome's reason safe to log, since it may quote the server.
    pub(super) fn new(mut outcome: Outcome, latency: Option<Duration>) -> Self {
        if let Outcome::Failed(cause)
        | Outcome::Unfit(cause)
        | Outcome::Leaving(cause)
        | Outcome::Rejected(cause)
        | Outcome::Unasked(cause) = &mut outcome
        {
            *cause = printable(cause);
        }
        Self { outcome, latency, has_other_ca: false, etcd: None }
    }

    pub(super) fn from_error(error: &TransportError) -> Self {
        let outcome = match error.fault() {
            Fault::NoListener => Outcome::Refused,
            Fault::Backend => Outcome::Failed(error.to_string()),
            Fault::Trust => Outcome::Rejected(error.to_string()),
            Fault::Local => Outcome::Unasked(error.to_string()),
        };
        let has_other_ca = matches!(error, TransportError::UnknownIssuer);
        Self { has_other_ca, ..Self::new(outcome, None) }
    }
}

/// Returns what a reply's status means for readiness. `request` is what the reason calls the
/// request, which is usually its path.
pub(super) fn by_status(request: &str, reply: &Reply) -> Outcome {
    match reply.status {
        status if status.is_success() => Outcome::Passed,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            Outcome::Rejected(describe_reply(request, reply))
        }
        StatusCode::TOO_MANY_REQUESTS => Outcome::Throttled,
        _ => Outcome::Failed(describe_reply(request, reply)),
    }
}

/// The description leaves out the request's query, which may hold a password.
pub(super) fn describe_reply(request: &str, reply: &Reply) -> String {
    let path = request.split('?').next().unwrap_or(request);
    format!("{path} answered {}", reply.status)
}
