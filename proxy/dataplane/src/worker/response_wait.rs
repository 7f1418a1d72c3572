//! Times how long one session's client has been waiting for bytes from its backend.

use std::time::{Duration, Instant};

use crate::report::Symptom;

/// How long a client waits, beyond the backend's round trip, before `Symptom::Unanswered`.
pub(super) const UNANSWERED_AFTER: Duration = Duration::from_millis(175);
/// How long a client waits for the backend's first byte before `Symptom::NeverResponded`. The probes that
/// follow that symptom cost the server new handshakes, so this is longer than a busy server takes.
const NEVER_RESPONDED_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct ResponseWait {
    /// When the client first sent a byte after the backend's last one.
    waiting_since: Option<Instant>,
    /// Whether the session is on the stall detector's list.
    is_listed: bool,
    /// Whether the present wait has been reported as `Symptom::Unanswered`.
    is_reported: bool,
    /// Whether the backend has ever sent a byte, which shows that it serves new connections.
    has_responded: bool,
}

/// The result of [`ResponseWait::check`].
pub(super) struct WaitCheck {
    pub(super) symptom: Option<Symptom>,
    /// When to check the session again, or `None` to take it off the stall detector's list.
    pub(super) recheck_at: Option<Instant>,
}

impl ResponseWait {
    /// Returns whether the caller must add the session to the stall detector's list.
    pub(super) fn on_client_bytes(&mut self, now: Instant) -> bool {
        if self.waiting_since.is_none() {
            self.waiting_since = Some(now);
        }
        let was_listed = self.is_listed;
        self.is_listed = true;
        !was_listed
    }

    pub(super) fn on_backend_bytes(&mut self) {
        self.waiting_since = None;
        self.is_reported = false;
        self.has_responded = true;
    }

    /// Returns what to report if the backend resets the connection now.
    pub(super) fn symptom_of_reset(&self) -> Symptom {
        if self.has_responded { Symptom::Reset } else { Symptom::NeverResponded }
    }

    /// Decides whether the wait has become a symptom. A wait is reported once as `Unanswered`. If
    /// the backend has never responded on this connection, it is later reported as `NeverResponded` too.
    pub(super) fn check(&mut self, round_trip: Duration, now: Instant) -> WaitCheck {
        let Some(waiting_since) = self.waiting_since else {
            self.is_listed = false;
            return WaitCheck { symptom: None, recheck_at: None };
        };
        let (timeout, symptom) = if self.is_reported {
            (NEVER_RESPONDED_AFTER, Symptom::NeverResponded)
        } else {
            (UNANSWERED_AFTER, Symptom::Unanswered)
        };
        let overdue_at = waiting_since + timeout + round_trip;
        if overdue_at > now {
            return WaitCheck { symptom: None, recheck_at: Some(overdue_at) };
        }
        if !self.has_responded && !self.is_reported {
            self.is_listed = true;
            self.is_reported = true;
            let recheck_at = Some(waiting_since + NEVER_RESPONDED_AFTER);
            return WaitCheck { symptom: Some(symptom), recheck_at };
        }
        self.is_listed = false;
        self.is_reported = false;
        self.waiting_since = None;
        WaitCheck { symptom: Some(symptom), recheck_at: None }
    }
}
