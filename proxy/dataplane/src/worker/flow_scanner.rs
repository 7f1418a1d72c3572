//! Visits every session periodically, to adjust its TCP keepalive, to add its bytes to its
//! backend's totals, and to reset it if the network has lost its flow. The same timer closes the
//! pipes that have gone unused.

use std::time::{Duration, Instant};

use super::connection_table::ConnectionTable;
use super::routing_table::RoutingTable;
use crate::counters::ResetCause;
use crate::driver::Driver;
use crate::pipe_pool::PipePool;
use crate::report::Report;
use crate::report_queue::ReportQueue;
use crate::table::Slot;

const SCAN_INTERVAL: Duration = Duration::from_secs(5);
/// The most connections to visit before the worker returns to its other traffic.
const VISITS_PER_TURN: usize = 64;

pub(super) struct FlowScanner<'a> {
    /// The slots that the present scan has yet to visit. They may have been freed or reused.
    unvisited: Vec<Slot>,
    next_scan: Option<Instant>,
    reports: &'a ReportQueue,
}

impl<'a> FlowScanner<'a> {
    pub(super) fn new(reports: &'a ReportQueue) -> Self {
        Self { unvisited: Vec::new(), next_scan: None, reports }
    }

    pub(super) fn is_scanning(&self) -> bool {
        !self.unvisited.is_empty()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.next_scan
    }

    /// Makes sure that a scan is scheduled. Returns a deadline if this sets a new one.
    #[must_use]
    pub(super) fn schedule(&mut self, now: Instant) -> Option<Instant> {
        if self.next_scan.is_some() {
            return None;
        }
        self.next_scan = Some(now + SCAN_INTERVAL);
        self.next_scan
    }

    /// Starts a scan if one is due. Returns a deadline if this sets a new one. A worker that has
    /// neither connections nor pipes schedules no further scan, so that it can sleep.
    #[must_use]
    pub(super) fn start_if_due(
        &mut self,
        connections: &ConnectionTable,
        pipes: &mut PipePool,
        now: Instant,
    ) -> Option<Instant> {
        if self.next_scan.is_none_or(|next_scan| next_scan > now) {
            return None;
        }
        self.next_scan = None;
        pipes.trim();
        self.unvisited = connections.slots();
        if connections.is_empty() && !pipes.has_idle() {
            return None;
        }
        self.schedule(now)
    }

    /// Does one turn's share of the present scan.
    pub(super) fn scan_batch(
        &mut self,
        connections: &mut ConnectionTable,
        routing: &mut RoutingTable,
        pipes: &mut PipePool,
        driver: &mut impl Driver,
        now: Instant,
    ) {
        for _ in 0..VISITS_PER_TURN {
            let Some(slot) = self.unvisited.pop() else { return };
            let Some(session) = connections.session_mut(slot) else { continue };
            session.update_totals(routing);
            let backend = session.backend();
            let route = routing.route(backend);
            let is_lost = session.flow.check(&session.relay, route.reachable_since, driver, now);
            if is_lost {
                self.reports.send(Report::FlowLost {
                    service: routing.service_of(backend),
                    backend: route.backend.address,
                });
                connections.close_session(slot, Some(ResetCause::FlowLost), routing, pipes, driver);
            }
        }
    }
}
