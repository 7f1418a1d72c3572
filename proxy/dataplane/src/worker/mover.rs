//! Finds the connections to reset for planned moves. The evictor then resets them.

use std::sync::Arc;
use std::time::Instant;

use hawser_net::moves::Activity;

use super::connection_table::ConnectionTable;
use super::routing_table::{BackendId, RoutingTable};
use super::session::Session;
use crate::counters::ResetCause;
use crate::driver::{Driver, Leg};
use crate::move_request::MoveRequest;
use crate::plan::Mode;
use crate::sys;
use crate::table::Slot;

/// The most connections that a worker looks at for one request. Each costs a few system calls.
const VISITS_PER_REQUEST: usize = 1024;

#[derive(Default)]
pub(super) struct Mover {
    searches: Vec<Search>,
}

struct Search {
    request: Arc<MoveRequest>,
    /// The next one to visit is the last.
    unvisited: Vec<Visit>,
}

struct Visit {
    /// It may have been freed or reused since the search began.
    slot: Slot,
    backend: BackendId,
    /// The backend's index among the request's sources.
    source: usize,
}

impl Mover {
    pub(super) fn start(
        &mut self,
        request: Arc<MoveRequest>,
        connections: &ConnectionTable,
        routing: &RoutingTable,
    ) {
        let mut unvisited = Vec::new();
        for (index, source) in request.sources.iter().enumerate() {
            let Some(backend) = routing.find(request.service, source.backend) else { continue };
            let old_sessions = connections
                .sessions_by_age(backend)
                .take_while(|(_, session)| session.accepted_at() <= request.began_before)
                .take(VISITS_PER_REQUEST - unvisited.len());
            unvisited.extend(old_sessions.map(|(slot, _)| Visit { slot, backend, source: index }));
        }
        unvisited.reverse();
        self.searches.push(Search { request, unvisited });
    }

    pub(super) fn is_active(&self) -> bool {
        !self.searches.is_empty()
    }

    /// Looks at one connection, and returns its slot and the cause to count if it must be reset now.
    pub(super) fn visit_next(
        &mut self,
        connections: &mut ConnectionTable,
        routing: &RoutingTable,
        driver: &impl Driver,
        now: Instant,
    ) -> Option<(Slot, ResetCause)> {
        let Search { request, unvisited } = self.searches.last_mut()?;
        // A client that is reset must be able to return.
        let may_move = request.is_open(now) && routing.plan().mode == Mode::Serve;
        let Some(Visit { slot, backend, source }) = unvisited.pop().filter(|_| may_move) else {
            self.searches.pop();
            return None;
        };
        let session = connections.session_mut(slot)?;
        let is_candidate = session.backend() == backend
            && session.accepted_at() <= request.began_before
            && request.sources[source].has_any_left();
        if !is_candidate {
            return None;
        }
        let is_quiet = activity(session, driver).is_some_and(Activity::is_quiet);
        request.claim(source, is_quiet).then_some((slot, request.cause))
    }
}

/// The kernel keeps the times, so relaying a message need not. Its clock is too coarse to say which
/// side spoke last when a request follows an answer at once, so the session remembers that.
fn activity(session: &Session, driver: &impl Driver) -> Option<Activity> {
    let relay = &session.relay;
    let has_queued_bytes = [Leg::Client, Leg::Backend].into_iter().any(|leg| {
        let socket = driver.fd(relay.socket(leg));
        !relay.is_reading(leg)
            || sys::has_undelivered(socket)
            || rustix::io::ioctl_fionread(socket) != Ok(0)
    });
    let idle_for = session.idle_time(driver)?;
    Some(Activity { idle_for, is_answered: session.is_answered, has_queued_bytes })
}
