//! When to ask: cheap questions often, dear ones seldom, and all of them at once on a hint.

use std::time::{Duration, Instant};

use super::Judge;
use super::backend::Backend;
use super::clock::Clock;
use super::vocabulary::{Action, Hint, Probe, State, Test, Tests};

const HEARTBEAT_IN_USE: Duration = Duration::from_secs(1);
const HEARTBEAT_STANDBY: Duration = Duration::from_secs(5);
const READINESS_IN_USE: Duration = Duration::from_secs(5);
const READINESS_STANDBY: Duration = Duration::from_secs(60);
/// A backend with short connections is still in use between them.
const IN_USE_AFTER_LAST_BYTE: Duration = Duration::from_secs(10);

/// One stream may merely be in retransmission back-off, so these many probes follow each other
/// closely, each on a new connection.
const QUICK_TRIES: u32 = 4;
/// Otherwise a probe that is out is waited for. A second one needs a handshake, and a fleet's
/// handshakes keep a slow server slow. TCP goes on retransmitting meanwhile.
const RETRY_SILENT_AFTER: Duration = Duration::from_secs(10);
/// For a test that is answered, but not passed.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(5);

const HINT_BURST: u32 = 3;
const HINT_INTERVAL: Duration = Duration::from_secs(5);
/// How many other backends are asked when one is in trouble.
pub(super) const WITNESSES_MAX: usize = 3;

#[derive(Debug)]
pub(super) struct HintBudget {
    /// When all that was spent will have been earned back.
    full_at: Instant,
}

impl HintBudget {
    pub(super) fn new(now: Instant) -> Self {
        Self { full_at: now }
    }

    fn spend(&mut self, now: Instant) -> bool {
        let full_at = self.full_at.max(now) + HINT_INTERVAL;
        let affordable = full_at <= now + HINT_INTERVAL * HINT_BURST;
        if affordable {
            self.full_at = full_at;
        }
        affordable
    }
}

impl Tests {
    pub(super) fn all(self) -> &'static [Test] {
        match self {
            Self::None => &[],
            Self::Connect => &[Test::Heartbeat],
            Self::Both => &[Test::Heartbeat, Test::Readiness],
        }
    }

    /// The test whose passing means ready.
    pub(super) fn strongest(self) -> Option<Test> {
        self.all().last().copied()
    }
}

impl Judge {
    pub(super) fn ask_what_is_due(&mut self, clock: &Clock) {
        let favourite = (0..self.backends.len()).min_by_key(|&at| self.backends[at].rank());
        for at in 0..self.backends.len() {
            let traffic = self.backends[at].traffic;
            let in_use = Some(at) == favourite
                || traffic.open > 0
                || traffic.heard_at.is_some_and(|heard| clock.now < heard + IN_USE_AFTER_LAST_BYTE);
            for &test in self.policy.tests.all() {
                if self.is_due(clock, at, test, in_use) {
                    self.ask(clock, at, test, false);
                }
                if in_use {
                    self.check_alternatives(clock, at, test);
                }
            }
        }
    }

    pub(super) fn follow_hint(&mut self, clock: &Clock, at: usize, hint: Hint) {
        let backend = &mut self.backends[at];
        // A test that is being asked or retried anyway needs no hint.
        let is_idle = |backend: &Backend, test| {
            backend.track(test).silent_since.is_none() && backend.state <= State::Leaving
        };
        let tests = self.policy.tests.all();
        if tests.iter().any(|&test| is_idle(backend, test)) && backend.hints.spend(clock.now) {
            for &test in tests {
                if is_idle(&self.backends[at], test) {
                    // A kept connection can work while new ones fail. A slowed server is known to
                    // be slow with them, and would only get slower.
                    let fresh = hint == Hint::DialFailed
                        || (hint == Hint::DialSlow && !self.backends[at].has_slowed(test));
                    self.ask(clock, at, test, fresh);
                }
            }
        }
    }

    /// New connections are about to go elsewhere, where the last result may be a minute old. This
    /// also shows early whether the trouble is shared.
    fn check_alternatives(&mut self, clock: &Clock, troubled: usize, test: Test) {
        let track = self.backends[troubled].track(test);
        let Some(since) = track.failing_since(clock).or(track.draining_since()) else { return };
        let fresh = track.is_rejected();
        let is_alternative = |at, other: &Backend| {
            at != troubled && (other.state <= State::Unknown || other.track(test).is_passing(clock))
        };
        for at in self.best(WITNESSES_MAX, is_alternative) {
            let track = self.backends[at].track(test);
            if track.silent_since.is_none()
                && track.asked_at.is_none_or(|asked_at| asked_at < since)
            {
                self.ask(clock, at, test, fresh);
            }
        }
    }

    pub(super) fn ask(&mut self, clock: &Clock, at: usize, test: Test, fresh: bool) {
        let backend = &mut self.backends[at];
        let probe = Probe { backend: backend.address, test, asked_at: clock.now, fresh };
        let track = backend.track_mut(test);
        if track.asked_at == Some(clock.now) && !fresh {
            return;
        }
        track.note_asked(clock.now, 0.85 + 0.3 * self.random.f32());
        // Books the step at which this probe would be overdue.
        track.failing_since(clock);
        self.actions.push(Action::Ask(probe));
    }

    fn is_due(&self, clock: &Clock, at: usize, test: Test, in_use: bool) -> bool {
        let backend = &self.backends[at];
        let track = backend.track(test);
        let Some(asked_at) = track.asked_at else { return true };
        let heartbeat = &backend.heartbeat;
        let is_dead = heartbeat.failing_since(clock).or(heartbeat.draining_since()).is_some();
        if test == Test::Readiness && is_dead {
            return false;
        }
        if self.needs_quick_try(clock, backend, test) {
            let gap = track.allowance().min(RETRY_AFTER).max(track.round_trip() * 2);
            return clock.reached(asked_at + gap);
        }
        let is_dear = test == Test::Readiness || self.policy.tests == Tests::Connect;
        let wait = match (is_dear, in_use) {
            _ if track.silent_since.is_some() => RETRY_SILENT_AFTER,
            _ if !track.has_passed() => {
                let doublings = track.tries.saturating_sub(QUICK_TRIES).min(3);
                (RETRY_AFTER * (1 << doublings)).max(track.allowance()).min(RETRY_AFTER_MAX)
            }
            (true, true) => READINESS_IN_USE,
            (true, false) => READINESS_STANDBY,
            // Each heartbeat of an untrusted backend costs it a handshake.
            (false, true) if !backend.untrusted => HEARTBEAT_IN_USE,
            (false, _) => HEARTBEAT_STANDBY,
        };
        clock.reached(asked_at + wait.mul_f32(track.jitter))
    }

    /// Quick tries are there to prevent a needless eviction, so they are made only if one is near:
    /// there are connections to lose, and another backend has passed since the trouble began.
    fn needs_quick_try(&self, clock: &Clock, backend: &Backend, test: Test) -> bool {
        let track = backend.track(test);
        let Some(since) = track.failing_since(clock) else { return false };
        let has_passed_since = |other: &Backend| other.track(test).passed_probe_at >= Some(since);
        backend.traffic.open > 0
            && track.tries < QUICK_TRIES
            && !track.is_rejected()
            // More handshakes are the last thing that a slowing server needs.
            && !backend.has_slowed(test)
            && self.backends.iter().any(has_passed_since)
    }
}
