//! Gives each of a backend's connections the next of its service's source addresses.

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::routing_table::{BackendId, RoutingTable};
use crate::report::Report;
use crate::report_queue::ReportQueue;
use crate::socket;

/// The least time between two reports, so that a bad address does not cost one for every dial.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct SourceRotation<'a> {
    /// The number of dials to each backend, indexed by [`BackendId`]. With one count for all, a
    /// rotation over the backends could keep step with this one, and pair each with one address.
    turns: Vec<usize>,
    reported_at: Option<Instant>,
    reports: &'a ReportQueue,
}

impl<'a> SourceRotation<'a> {
    pub(super) fn new(reports: &'a ReportQueue) -> Self {
        Self { turns: Vec::new(), reported_at: None, reports }
    }

    /// Starts a non-blocking connect to a backend, or to its egress proxy.
    pub(super) fn start_connect(
        &mut self,
        backend: BackendId,
        routing: &RoutingTable,
        now: Instant,
    ) -> Result<OwnedFd, Errno> {
        // There is no address while the name of the egress proxy has not resolved.
        let destination = routing.route(backend).target.dial.ok_or(Errno::DESTADDRREQ)?;
        let service = routing.service_of(backend);
        let sources: &[IpAddr] =
            routing.service(service).map_or(&[], |plan| &plan.connections.dial.sources);
        let turn = if sources.is_empty() { 0 } else { self.next_turn(backend) };
        socket::start_connect(destination, sources, turn, |source, error| {
            if self.reported_at.is_none_or(|at| at + REPORT_INTERVAL <= now) {
                self.reported_at = Some(now);
                let report = Report::SourceUnusable { service, source, destination, error };
                self.reports.send(report);
            }
        })
    }

    fn next_turn(&mut self, backend: BackendId) -> usize {
        if backend.index() >= self.turns.len() {
            self.turns.resize(backend.index() + 1, 0);
        }
        let turn = self.turns[backend.index()];
        self.turns[backend.index()] = turn.wrapping_add(1);
        turn
    }
}
