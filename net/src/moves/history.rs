//! What each backend has done lately, and whether any of it is a reason not to move.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use super::pace::Pace;
use super::placement::{Candidate, Goal};
use crate::Address;

/// A backend is slow if its latency is above this multiple of its lowest, plus the margin.
const SLOW_FACTOR: u32 = 2;
const SLOW_MARGIN: Duration = Duration::from_millis(50);
/// A latency that lasts this long is taken as normal, since the route may have changed.
const SLOW_IS_NORMAL_AFTER: Duration = Duration::from_secs(3600);
/// The longest that rebalancing waits for a lost backend to return.
const RETURN_WAIT_MAX: Duration = Duration::from_secs(600);

/// Why no connection is moved now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// No listed backend is usable.
    NoTarget,
    /// This target answers more slowly than it used to.
    Slow(Address),
    /// This target has not been ready, and free of trouble, for long enough.
    NotSteady(Address),
    /// This backend has lately stopped being ready, so other nodes may be moving too.
    Lost(Address),
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoTarget => f.write_str("no listed backend is usable"),
            Self::Slow(backend) => write!(f, "{backend} has become slow"),
            Self::NotSteady(backend) => write!(f, "{backend} has not been ready for long enough"),
            Self::Lost(backend) => write!(f, "{backend} has lately stopped being ready"),
        }
    }
}

pub(super) struct History {
    goal: Goal,
    pace: Pace,
    records: BTreeMap<Address, Record>,
}

#[derive(Default)]
struct Record {
    seen_at: Option<Instant>,
    ready_since: Option<Instant>,
    is_suspect: bool,
    /// Since when it has been fit to be a target.
    steady_since: Option<Instant>,
    /// Until when its loss holds back rebalancing.
    lost_until: Option<Instant>,
    /// Until when its return is waited for.
    awaited_until: Option<Instant>,
    lowest_latency: Option<Duration>,
    slow_since: Option<Instant>,
}

impl History {
    pub(super) fn new(goal: Goal, pace: Pace) -> Self {
        Self { goal, pace, records: BTreeMap::new() }
    }

    pub(super) fn update(&mut self, now: Instant, backends: &[Candidate], targets: &[Candidate]) {
        let pace = self.pace;
        for backend in backends {
            let record = self.records.entry(backend.address).or_default();
            record.seen_at = Some(now);
            // One late answer pauses the moves only while it is awaited. On a lossy link to a far
            // backend, a longer pause would never end.
            record.is_suspect = backend.is_suspect && record.ready_since.is_some();
            if !backend.is_suspect {
                record.set_ready(now, backend.is_ready, pace);
            }
            record.set_latency(now, backend.latency);
            let is_preferred = match targets {
                // Any listed server is better than a fallback.
                _ if self.goal == Goal::LeaveFallbacks => true,
                [only] => only.address == backend.address,
                _ => targets.first().is_some_and(|target| target.rank == backend.rank),
            };
            if backend.is_ready && backend.is_usable && is_preferred && record.slow_since.is_none()
            {
                record.steady_since.get_or_insert(now);
            } else {
                record.steady_since = None;
            }
        }
        // A server that restarts leaves the discovered list for a while.
        self.records.retain(|_, record| {
            if record.seen_at == Some(now) {
                return true;
            }
            record.is_suspect = false;
            record.set_ready(now, false, pace);
            record.steady_since = None;
            record.is_lost(now)
        });
    }

    pub(super) fn on_dial_trouble(&mut self, backend: Address) {
        if let Some(record) = self.records.get_mut(&backend) {
            record.steady_since = None;
        }
    }

    pub(super) fn trouble(&self, now: Instant, targets: &[Candidate]) -> Option<Trouble> {
        if targets.is_empty() || targets.iter().any(|target| target.is_fallback) {
            return Some(Trouble::NoTarget);
        }
        // A fallback may hide a failed server, so leaving it waits only for its target.
        if self.goal != Goal::LeaveFallbacks
            && let Some((&lost, _)) = self.records.iter().find(|(_, record)| record.is_lost(now))
        {
            return Some(Trouble::Lost(lost));
        }
        targets.iter().find_map(|target| match self.records.get(&target.address) {
            Some(Record { slow_since: Some(_), .. }) => Some(Trouble::Slow(target.address)),
            Some(Record { steady_since: Some(at), .. }) if now >= *at + self.pace.steady_for => {
                None
            }
            _ => Some(Trouble::NotSteady(target.address)),
        })
    }
}

impl Record {
    /// A lost backend is waited for, because a connection that was moved in its absence might have
    /// to move again when it returns. One that keeps failing soon after its return is waited for
    /// only once, or it would hold back the moves for good.
    fn set_ready(&mut self, now: Instant, is_ready: bool, pace: Pace) {
        match self.ready_since {
            Some(since) if !is_ready => {
                self.ready_since = None;
                let wait = pace.window.clamp(pace.steady_for, RETURN_WAIT_MAX);
                if self.awaited_until.is_none() || now >= since + pace.steady_for {
                    self.awaited_until = Some(now + wait);
                }
                self.lost_until = self.awaited_until;
            }
            None if is_ready => {
                self.ready_since = Some(now);
                if self.awaited_until.is_some_and(|until| now < until) {
                    self.lost_until = Some(now + pace.steady_for);
                }
            }
            _ => {}
        }
    }

    fn is_lost(&self, now: Instant) -> bool {
        self.is_suspect || self.lost_until.is_some_and(|until| now < until)
    }

    fn set_latency(&mut self, now: Instant, latency: Option<Duration>) {
        let Some(latency) = latency else { return };
        if self.slow_since.is_some_and(|since| now >= since + SLOW_IS_NORMAL_AFTER) {
            self.lowest_latency = None;
        }
        let lowest = self.lowest_latency.map_or(latency, |lowest| lowest.min(latency));
        self.lowest_latency = Some(lowest);
        if latency > lowest * SLOW_FACTOR + SLOW_MARGIN {
            self.slow_since.get_or_insert(now);
        } else {
            self.slow_since = None;
        }
    }
}
