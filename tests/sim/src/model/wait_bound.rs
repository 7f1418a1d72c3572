//! The invariant of speed: a waiting client leaves a broken server within a bound whenever a witness
//! exists. It is checked against what is really wrong, and never against what the judge has seen.
//!
//! The bound is `failover_after` and half a second. It is longer only by what `docs/health.md`
//! allows for a named cause, and only if the simulation has supplied that cause.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::condition::{Etcd, Listener, Parts, Process};
use crate::setup::{Setup, Stream};
use crate::time::{millis, seconds};

/// The time for a client's wait to become a hint, and for the probes to travel.
const MARGIN: Duration = millis(500);

/// Rule 3: the grace period, and the time until a silent backend is next probed.
const GRACE_ALLOWANCE: Duration = seconds(10 + 12);
/// A backend's recovery is noticed within this time.
const RECOVERY_NOTICED_WITHIN: Duration = seconds(70);
const LONG_STALL: Duration = millis(400);

/// Rule 4: the longest fail timeout for a link, the longest wait for an overloaded server, and the
/// time until the next probe of one.
const SLOWNESS_ALLOWANCE: Duration = seconds(11 + 15 + 12);
/// The slowest answer halves each minute, so it has no effect after this time.
const SLOWNESS_REMEMBERED_FOR: Duration = seconds(300);
const EVICTION_REMEMBERED_FOR: Duration = seconds(60);
const EVICTIONS_MULTIPLY_BY: f64 = 4.2;

/// The budget covers this many hints. A watch's own hint needs a token and must leave another.
const HINT_BURST: usize = 3;
const HINT_BURST_BEFORE_A_WATCH: usize = 1;
/// A hint that is over the budget waits for the next routine probe.
const HINT_ALLOWANCE: Duration = seconds(6);
/// The budget is full again after this time.
const HINTS_REMEMBERED_FOR: Duration = seconds(15);

/// The history of one node's surroundings, from which a client's deadline follows.
pub(crate) struct WaitBound {
    failover_after: Duration,
    hint_burst: usize,
    servers: Vec<ServerHistory>,
    /// When the node last had a fault of its own, or a link other than a clean LAN.
    impaired_at: Option<Instant>,
    /// When its latest stall ends, and when its latest long one does.
    stalled_until: Option<Instant>,
    long_stalled_until: Option<Instant>,
    evicted_at: Option<Instant>,
}

#[derive(Clone)]
struct ServerHistory {
    parts: Parts,
    is_member: bool,
    /// When either of those last changed. It is `None` if they never have.
    changed_at: Option<Instant>,
    /// When a fault last ended or changed that may have delayed its answers to probes.
    delayed_answers_at: Option<Instant>,
    /// The times of the latest hints, oldest first.
    hints: VecDeque<Instant>,
    /// Until when the hints may have used up the budget.
    hints_spent_until: Option<Instant>,
}

impl WaitBound {
    pub(crate) fn new(setup: &Setup) -> Self {
        let is_watching = matches!(setup.clients.stream, Stream::Watch(_));
        let history = ServerHistory {
            parts: Parts::default(),
            is_member: true,
            changed_at: None,
            delayed_answers_at: None,
            hints: VecDeque::new(),
            hints_spent_until: None,
        };
        Self {
            failover_after: setup.policy.failover_after,
            hint_burst: if is_watching { HINT_BURST_BEFORE_A_WATCH } else { HINT_BURST },
            servers: vec![history; setup.servers],
            impaired_at: None,
            stalled_until: None,
            long_stalled_until: None,
            evicted_at: None,
        }
    }

    pub(crate) fn record_parts(&mut self, now: Instant, server: usize, parts: Parts) {
        let history = &mut self.servers[server];
        let before = history.parts;
        let delayed_answers = before.is_silent()
            || before.etcd != Etcd::Working
            || matches!(
                before.process,
                Process::Gone | Process::SlowProbes(_) | Process::IgnoresPings
            );
        if delayed_answers || matches!(parts.process, Process::SlowProbes(_)) {
            history.delayed_answers_at = Some(now);
        }
        history.parts = parts;
        history.changed_at = Some(now);
    }

    pub(crate) fn record_membership(&mut self, now: Instant, server: usize, is_member: bool) {
        let history = &mut self.servers[server];
        if history.is_member != is_member {
            history.is_member = is_member;
            history.changed_at = Some(now);
            // A backend that was forgotten returns with its link unmeasured.
            history.delayed_answers_at = Some(now);
        }
    }

    pub(crate) fn record_impairment(&mut self, now: Instant) {
        self.impaired_at = Some(now);
    }

    pub(crate) fn record_stall(&mut self, now: Instant, duration: Duration) {
        self.stalled_until = Some(now + duration);
        if duration >= LONG_STALL {
            self.long_stalled_until = self.stalled_until;
        }
    }

    pub(crate) fn record_eviction(&mut self, now: Instant) {
        self.evicted_at = Some(now);
    }

    pub(crate) fn record_hint(&mut self, now: Instant, server: usize) {
        let history = &mut self.servers[server];
        history.hints.push_back(now);
        if history.hints.len() > self.hint_burst
            && let Some(oldest) = history.hints.pop_front()
            && (now < oldest + HINTS_REMEMBERED_FOR || history.hints_spent_until >= Some(now))
        {
            history.hints_spent_until = Some(now + HINTS_REMEMBERED_FOR);
        }
    }

    /// Returns when the server last changed, if its clients hang and a probe can show that.
    pub(crate) fn broken_since(&self, server: usize) -> Option<Instant> {
        let ServerHistory { parts, changed_at, .. } = self.servers[server];
        // Readiness needs a connection, and says nothing of etcd when it is throttled or rejected.
        let shows_lost_etcd = matches!(parts.etcd, Etcd::Lost | Etcd::NoLeader)
            && parts.listener == Listener::Open
            && !matches!(parts.process, Process::Answering(_));
        changed_at.filter(|_| parts.is_silent() || shows_lost_etcd)
    }

    /// Returns by when a client that has been waiting since `waiting_since` must have left `server`.
    /// Returns `None` if the server is not broken or there is no witness.
    pub(crate) fn deadline(&self, server: usize, waiting_since: Instant) -> Option<Instant> {
        let history = &self.servers[server];
        let broken_since = self.broken_since(server)?;
        let witnesses = self.servers.iter().filter(|it| it.parts.is_healthy() && it.is_member);
        let witness_since = witnesses.map(|witness| witness.changed_at).min()?;

        let delays = [Some(waiting_since), witness_since, self.impaired_at, self.stalled_until];
        let start = delays.into_iter().flatten().fold(broken_since, Instant::max);
        let is_recent = |at: Option<Instant>, age| at.is_some_and(|at| broken_since <= at + age);

        let mut bound = self.failover_after;
        if is_recent(self.evicted_at, EVICTION_REMEMBERED_FOR) {
            bound = bound.mul_f64(EVICTIONS_MULTIPLY_BY);
        }
        if is_recent(history.hints_spent_until, Duration::ZERO) {
            bound += HINT_ALLOWANCE;
        }
        if is_recent(witness_since.max(self.impaired_at), RECOVERY_NOTICED_WITHIN)
            || is_recent(self.long_stalled_until, self.failover_after)
        {
            bound += GRACE_ALLOWANCE;
        }
        if is_recent(history.delayed_answers_at.max(self.impaired_at), SLOWNESS_REMEMBERED_FOR) {
            bound += SLOWNESS_ALLOWANCE;
        }
        Some(start + bound + MARGIN)
    }
}
