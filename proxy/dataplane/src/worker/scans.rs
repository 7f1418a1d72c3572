//! The tasks that visit all of a worker's connections, a few in each turn. The event loop drives
//! them as one.

use std::time::Instant;

use super::connection_table::ConnectionTable;
use super::flow_scanner::FlowScanner;
use super::idle_scanner::IdleScanner;
use super::lister::Lister;
use super::routing_table::RoutingTable;
use crate::driver::Driver;
use crate::pipe_pool::PipePool;
use crate::report_queue::ReportQueue;
use crate::shared::WorkerHandle;

pub(super) struct Scans<'a> {
    flows: FlowScanner<'a>,
    pub(super) idle: IdleScanner,
    pub(super) lister: Lister<'a>,
}

impl<'a> Scans<'a> {
    pub(super) fn new(worker: &'a WorkerHandle, reports: &'a ReportQueue) -> Self {
        Self {
            flows: FlowScanner::new(reports),
            idle: IdleScanner::default(),
            lister: Lister::new(worker),
        }
    }

    pub(super) fn is_scanning(&self) -> bool {
        self.flows.is_scanning() || self.idle.is_scanning() || self.lister.is_listing()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        earlier(self.flows.next_deadline(), self.idle.next_deadline())
    }

    /// Makes sure that the periodic scans are scheduled. Returns a deadline if this sets a new one.
    #[must_use]
    pub(super) fn schedule(&mut self, now: Instant) -> Option<Instant> {
        earlier(self.flows.schedule(now), self.idle.schedule(now))
    }

    /// Starts the periodic scans that are due. Returns a deadline if this sets a new one.
    #[must_use]
    pub(super) fn start_if_due(
        &mut self,
        connections: &ConnectionTable,
        pipes: &mut PipePool,
        now: Instant,
    ) -> Option<Instant> {
        let next_flow_scan = self.flows.start_if_due(connections, pipes, now);
        earlier(next_flow_scan, self.idle.start_if_due(connections, now))
    }

    /// Does one turn's share of each scan that is in progress.
    pub(super) fn scan_batch(
        &mut self,
        connections: &mut ConnectionTable,
        routing: &mut RoutingTable,
        pipes: &mut PipePool,
        driver: &mut impl Driver,
        now: Instant,
    ) {
        self.flows.scan_batch(connections, routing, pipes, driver, now);
        self.idle.scan_batch(connections, routing, pipes, driver, now);
        self.lister.list_batch(connections, routing, driver, now);
    }
}

fn earlier(first: Option<Instant>, second: Option<Instant>) -> Option<Instant> {
    first.into_iter().chain(second).min()
}
