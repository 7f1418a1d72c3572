//! Reports backends that leave a client's bytes unanswered, which only a worker can see.
//!
//! A message only marks its session. A timer checks the marked sessions together, so that
//! detection costs no system call for each message.

use std::time::{Duration, Instant};

use super::connection_table::ConnectionTable;
use super::response_wait::UNANSWERED_AFTER;
use super::routing_table::RoutingTable;
use super::session::Session;
use crate::table::Slot;

/// The least time between two checks.
const CHECK_INTERVAL_MIN: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct StallDetector {
    /// The sessions whose client may be waiting. A slot may have been freed or reused since it was
    /// added, so it can appear twice.
    waiting: Vec<Slot>,
    next_check: Option<Instant>,
}

impl StallDetector {
    /// Notes that a session's client has sent bytes. Returns a deadline if this sets a new one.
    #[must_use]
    pub(super) fn on_client_bytes(
        &mut self,
        slot: Slot,
        session: &mut Session,
        now: Instant,
    ) -> Option<Instant> {
        let must_list = session.response_wait.on_client_bytes(now);
        if !must_list {
            return None;
        }
        self.waiting.push(slot);
        if self.next_check.is_some() {
            return None;
        }
        self.next_check = Some(now + UNANSWERED_AFTER);
        self.next_check
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.next_check
    }

    /// Reports the waits that are overdue, and forgets the sessions that are no longer waiting.
    pub(super) fn check_if_due(
        &mut self,
        connections: &mut ConnectionTable,
        routing: &mut RoutingTable,
        now: Instant,
    ) {
        if self.next_check.is_none_or(|next_check| next_check > now) {
            return;
        }
        self.waiting.sort_unstable();
        self.waiting.dedup();
        // A client that starts to wait right now does not move the deadline, so the next check
        // must come no later than that client's timeout.
        let mut earliest = now + UNANSWERED_AFTER;
        self.waiting.retain(|&slot| match check_session(slot, connections, routing, now) {
            Some(recheck_at) => {
                earliest = earliest.min(recheck_at);
                true
            }
            None => false,
        });
        self.next_check = if self.waiting.is_empty() {
            None
        } else {
            Some(earliest.max(now + CHECK_INTERVAL_MIN))
        };
    }
}

/// Reports the session's wait if it is overdue. Returns when to check it again, if at all.
fn check_session(
    slot: Slot,
    connections: &mut ConnectionTable,
    routing: &mut RoutingTable,
    now: Instant,
) -> Option<Instant> {
    let session = connections.session_mut(slot)?;
    let backend = session.backend();
    let check = session.response_wait.check(routing.route(backend).round_trip, now);
    if let Some(symptom) = check.symptom {
        routing.report_symptom(backend, symptom, now);
    }
    check.recheck_at
}
