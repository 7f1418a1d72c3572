//! The record of one test on one backend.

use std::time::{Duration, Instant};

use super::clock::Clock;
use super::comebacks::{Comebacks, OUTAGE_AT_LEAST};
use super::latency::{LINK_PATIENCE_MAX, Latency};
use super::vocabulary::Outcome;

/// By then a probe has been abandoned.
const PROBE_LIFE: Duration = Duration::from_secs(15);

/// The last thing that the test showed.
#[derive(Clone, Debug, Default)]
pub(super) enum Finding {
    #[default]
    Nothing,
    Passed,
    Unasked(String),
    Leaving {
        since: Instant,
        cause: String,
    },
    Refused {
        since: Instant,
    },
    Rejected {
        since: Instant,
        cause: String,
    },
    Failed {
        since: Instant,
        cause: String,
    },
}

#[derive(Debug, Default)]
pub(super) struct Track {
    pub(super) finding: Finding,
    /// When the first probe that is still unanswered was sent, or the last sign of life since.
    pub(super) silent_since: Option<Instant>,
    pub(super) asked_at: Option<Instant>,
    /// Probes sent since the last pass.
    pub(super) tries: u32,
    /// Stretches the wait before the next probe, so that a fleet does not ask in step.
    pub(super) jitter: f32,
    /// When the newest probe that passed was sent.
    pub(super) passed_probe_at: Option<Instant>,
    passed_at: Option<Instant>,
    restarted_at: Option<Instant>,
    pub(super) comebacks: Comebacks,
    pub(super) latency: Option<Latency>,
    /// How long a failure must last to count.
    pub(super) patience: Duration,
}

impl Track {
    pub(super) fn note_asked(&mut self, now: Instant, jitter: f32) {
        self.silent_since.get_or_insert(now);
        self.asked_at = Some(now);
        self.tries = self.tries.saturating_add(1);
        self.jitter = jitter;
    }

    /// Returns whether this answer ended an outage.
    pub(super) fn note_answer(
        &mut self,
        now: Instant,
        asked_at: Instant,
        outcome: Outcome,
    ) -> bool {
        let began = self.silent_since.map_or(asked_at, |since| since.min(asked_at));
        self.finding = match outcome {
            Outcome::Passed => return self.note_pass(now, asked_at),
            // Bad news from before the last good news is no news.
            _ if self.passed_at.is_some_and(|passed_at| asked_at < passed_at) => return false,
            // An older probe is still out there, and its silence is real.
            Outcome::Unasked(_) if began < asked_at && now < began + PROBE_LIFE => return false,
            Outcome::Unasked(cause) => Finding::Unasked(cause),
            Outcome::Throttled => std::mem::take(&mut self.finding),
            Outcome::Refused => Finding::Refused { since: self.draining_since().unwrap_or(now) },
            Outcome::Leaving(cause) => {
                Finding::Leaving { since: self.draining_since().unwrap_or(now), cause }
            }
            Outcome::Rejected(cause) => {
                Finding::Rejected { since: self.failed_since().unwrap_or(began), cause }
            }
            Outcome::Failed(cause) | Outcome::Unfit(cause) => {
                Finding::Failed { since: self.failed_since().unwrap_or(began), cause }
            }
        };
        self.silent_since = None;
        if self.has_passed() {
            self.tries = 0;
        }
        false
    }

    /// A pass, however late, restarts the clock (rule 4).
    fn note_pass(&mut self, now: Instant, asked_at: Instant) -> bool {
        let troubled_since = self.failed_since().or(self.draining_since()).or(self.silent_since);
        let recovered = troubled_since.is_some_and(|since| self.end_trouble(since, now));
        (self.finding, self.silent_since, self.tries) = (Finding::Passed, None, 0);
        self.passed_probe_at = self.passed_probe_at.max(Some(asked_at));
        self.passed_at = Some(now);
        recovered
    }

    /// Returns whether it lasted long enough to be an outage.
    fn end_trouble(&mut self, since: Instant, now: Instant) -> bool {
        let was_outage = now - since >= OUTAGE_AT_LEAST.max(self.patience / 2);
        if was_outage {
            self.comebacks.note(now);
        }
        was_outage
    }

    pub(super) fn note_latency(&mut self, now: Instant, asked_at: Instant, sample: Duration) {
        match &mut self.latency {
            Some(latency) => latency.add(now, sample, self.passed_probe_at > Some(asked_at)),
            None => self.latency = Some(Latency::new(now, sample)),
        }
    }

    /// Any byte from a backend shows that it was alive then (rule 2). A probe that is out stays
    /// out, since asking again would cost a handshake. Returns whether this ended an outage.
    pub(super) fn note_sign_of_life(&mut self, heard_at: Instant) -> bool {
        self.restart_clock(heard_at);
        let Some(since) = self.silent_since.filter(|&since| since < heard_at) else { return false };
        self.silent_since = Some(heard_at);
        self.end_trouble(since, heard_at)
    }

    pub(super) fn restart_clock(&mut self, at: Instant) {
        self.restarted_at = self.restarted_at.max(Some(at));
    }

    /// Drops a result that may be about a process that is gone, which makes the test due at once.
    pub(super) fn expire(&mut self) {
        let Self { latency, comebacks, patience, .. } = *self;
        *self = Self { latency, comebacks, patience, ..Self::default() };
    }

    /// When an answer counts as late. It is also what a probe is given at a hearing.
    pub(super) fn allowance(&self) -> Duration {
        // Readiness takes two exchanges, and a server that is steadily slow is not late.
        let usual = (self.round_trip() * 3).min(self.patience / 2);
        usual.max(self.patience.min(LINK_PATIENCE_MAX) / 4)
    }

    pub(super) fn round_trip(&self) -> Duration {
        self.latency.as_ref().map_or(Duration::ZERO, Latency::round_trip)
    }

    /// Since when the test has been failing, by its answers or by overdue silence.
    pub(super) fn failing_since(&self, clock: &Clock) -> Option<Instant> {
        let overdue = self.silent_since.filter(|&since| clock.reached(since + self.allowance()));
        self.failed_since().or(overdue)
    }

    /// The start of the clock for a failure that began at `since`.
    pub(super) fn clock_start(&self, since: Instant) -> Instant {
        self.restarted_at.map_or(since, |at| at.max(since))
    }

    pub(super) fn failed_since(&self) -> Option<Instant> {
        match self.finding {
            Finding::Failed { since, .. } | Finding::Rejected { since, .. } => Some(since),
            _ => None,
        }
    }

    pub(super) fn draining_since(&self) -> Option<Instant> {
        match self.finding {
            Finding::Leaving { since, .. } | Finding::Refused { since } => Some(since),
            _ => None,
        }
    }

    pub(super) fn has_passed(&self) -> bool {
        matches!(self.finding, Finding::Passed)
    }

    pub(super) fn is_passing(&self, clock: &Clock) -> bool {
        self.has_passed() && self.failing_since(clock).is_none()
    }

    pub(super) fn is_rejected(&self) -> bool {
        matches!(self.finding, Finding::Rejected { .. })
    }

    /// The evidence, to follow the test's name.
    pub(super) fn describe(&self, now: Instant) -> String {
        let seconds = |since: Instant| (now - since).as_secs_f32();
        match (&self.finding, self.silent_since) {
            (Finding::Failed { cause, .. }, _) => format!("failed: {cause}"),
            (Finding::Rejected { cause, .. }, _) => format!("was rejected: {cause}"),
            (_, Some(since)) if now - since >= self.allowance() => {
                format!("silent for {:.1} s", seconds(since))
            }
            (Finding::Nothing, _) => "not answered yet".to_owned(),
            (Finding::Unasked(cause), _) => format!("could not be asked: {cause}"),
            (Finding::Leaving { cause, .. }, _) => format!("says: {cause}"),
            (Finding::Refused { .. }, _) => "failed: connection refused".to_owned(),
            (Finding::Passed, _) => match self.latency {
                Some(latency) => format!("passed in {:.1} ms", latency.last().as_secs_f32() * 1e3),
                None => "passed".to_owned(),
            },
        }
    }
}
