//! Resets the sessions that have carried nothing for their service's idle timeout.
//!
//! Relaying records no timestamp. A scan asks the kernel when a session's sockets last carried a
//! byte, and does not ask again until a whole timeout has passed since then.

use std::time::{Duration, Instant};

use super::connection_table::ConnectionTable;
use super::routing_table::RoutingTable;
use crate::counters::ResetCause;
use crate::driver::Driver;
use crate::pipe_pool::PipePool;
use crate::plan::{Mode, Plan};
use crate::table::Slot;

const SCANS_PER_TIMEOUT: u32 = 10;
const SCAN_INTERVAL_MIN: Duration = Duration::from_millis(50);
const SCAN_INTERVAL_MAX: Duration = Duration::from_secs(1);
/// The kernel counts in ticks of at most this length, so it can overstate an idle time by as much.
const KERNEL_TICK_MAX: Duration = Duration::from_millis(10);
/// The most connections to visit, and the most to ask the kernel about, before the worker returns
/// to its other traffic.
const VISITS_PER_TURN: usize = 1024;
const QUERIES_PER_TURN: usize = 64;

#[derive(Default)]
pub(super) struct IdleScanner {
    /// The time between two scans, or `None` if no service has an idle timeout.
    interval: Option<Duration>,
    next_scan: Option<Instant>,
    /// The slots that the present scan has yet to visit. They may have been freed or reused.
    unvisited: Vec<Slot>,
    /// For each slot, the last time at which its session is known to have carried a byte. An entry
    /// that an earlier session left does no harm, because the later session began after it.
    active_at: Vec<Option<Instant>>,
}

impl IdleScanner {
    pub(super) fn is_scanning(&self) -> bool {
        !self.unvisited.is_empty()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.next_scan
    }

    /// Follows the timeouts of a new plan. Returns a deadline if this sets a new one.
    #[must_use]
    pub(super) fn on_plan(&mut self, plan: &Plan, now: Instant) -> Option<Instant> {
        // After a pause the same sessions may come back in other slots.
        if matches!(plan.mode, Mode::Pause(_)) {
            self.active_at.clear();
            self.unvisited.clear();
        }
        let timeouts = plan.services.iter().filter_map(|service| service.connections.idle_timeout);
        let interval = timeouts.min().map(|timeout| {
            (timeout / SCANS_PER_TIMEOUT).clamp(SCAN_INTERVAL_MIN, SCAN_INTERVAL_MAX)
        });
        if interval == self.interval {
            return None;
        }
        *self = Self { interval, ..Self::default() };
        self.schedule(now)
    }

    /// Makes sure that a scan is scheduled, if any service has a timeout. Returns a deadline if this
    /// sets a new one.
    #[must_use]
    pub(super) fn schedule(&mut self, now: Instant) -> Option<Instant> {
        if self.next_scan.is_some() {
            return None;
        }
        self.next_scan = Some(now + self.interval?);
        self.next_scan
    }

    /// Starts a scan if one is due and the last one has ended. Returns a deadline if this sets a new
    /// one. A worker without connections schedules no further scan, so that it can sleep.
    #[must_use]
    pub(super) fn start_if_due(
        &mut self,
        connections: &ConnectionTable,
        now: Instant,
    ) -> Option<Instant> {
        self.next_scan.take_if(|next_scan| *next_scan <= now)?;
        if connections.is_empty() {
            return None;
        }
        if !self.is_scanning() {
            self.unvisited = connections.slots();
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
        let mut queries = 0;
        for _ in 0..VISITS_PER_TURN {
            let Some(slot) = self.unvisited.pop() else { return };
            let Some(session) = connections.session_mut(slot) else { continue };
            let service = routing.service(routing.service_of(session.backend()));
            let Some(timeout) = service.and_then(|service| service.connections.idle_timeout) else {
                continue;
            };
            let active_at = self.active_at(slot);
            if active_at.is_some_and(|active_at| now < active_at + timeout) {
                continue;
            }
            let idle = session.idle_time(driver).unwrap_or_default();
            let idle = idle.saturating_sub(KERNEL_TICK_MAX);
            *active_at = now.checked_sub(idle);
            if idle >= timeout {
                connections.close_session(slot, Some(ResetCause::Idle), routing, pipes, driver);
            }
            queries += 1;
            if queries == QUERIES_PER_TURN {
                return;
            }
        }
    }

    fn active_at(&mut self, slot: Slot) -> &mut Option<Instant> {
        if slot.index() >= self.active_at.len() {
            self.active_at.resize(slot.index() + 1, None);
        }
        &mut self.active_at[slot.index()]
    }
}
