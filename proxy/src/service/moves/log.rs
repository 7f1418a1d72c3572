//! Logs planned moves. A long series is summed up, so that it does not fill `hawser events`.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hawser_net::Address;
use hawser_net::moves::{Goal, Trouble};
use hawser_net::text::count;
use tracing::{info, warn};

const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct MoveLog {
    service: Rc<str>,
    goal: Goal,
    /// The connections that have been moved from each backend since the last line.
    unlogged: BTreeMap<Address, u32>,
    target: Option<Address>,
    logged_at: Option<Instant>,
}

impl MoveLog {
    pub(super) fn new(service: Rc<str>, goal: Goal) -> Self {
        Self { service, goal, unlogged: BTreeMap::new(), target: None, logged_at: None }
    }

    pub(super) fn add(&mut self, source: Address, target: Option<Address>, connections: u32) {
        if target != self.target {
            self.flush();
            self.target = target;
        }
        *self.unlogged.entry(source).or_default() += connections;
    }

    pub(super) fn flush_if_due(&mut self, now: Instant) {
        if !self.unlogged.is_empty() && self.logged_at.is_none_or(|at| now >= at + LINE_INTERVAL) {
            self.logged_at = Some(now);
            self.flush();
        }
    }

    pub(super) fn pause(&mut self, trouble: Trouble) {
        self.flush();
        let reason = trouble.to_string();
        let service = &*self.service;
        info!(event = "moves_paused", service, reason, "planned moves are paused: {reason}");
    }

    fn flush(&mut self) {
        let service = &*self.service;
        let unlogged = std::mem::take(&mut self.unlogged);
        let target = self.target.map(|target| target.to_string());
        if self.goal == Goal::LeaveFallbacks {
            // Programs that read the log expect an `evicted` event for this.
            let reason = "it may be a VIP, and a listed server has stayed ready";
            for (backend, connections) in unlogged {
                warn!(
                    event = "evicted", service, %backend, connections, reason,
                    "{backend} evicted: {reason}; {} reset", count(connections, "connection")
                );
            }
            return;
        }

        let Some((&backend, _)) = unlogged.iter().max_by_key(|&(_, moved)| moved) else { return };
        let connections: u32 = unlogged.values().sum();
        let others = match unlogged.len() - 1 {
            0 => String::new(),
            others => format!(" and {}", count(others, "other backend")),
        };
        info!(
            event = "moved", service, %backend, connections, to = target, reason = "rebalancing",
            "reset {} of {backend}{others}, so that the clients return to {}",
            count(connections, "connection"), target.as_deref().unwrap_or("the preferred backends")
        );
    }
}

impl Drop for MoveLog {
    fn drop(&mut self) {
        self.flush();
    }
}
