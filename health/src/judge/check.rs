//! The state of one test on one backend: its last result, its unanswered probes and its timers.
//!
//! Two timeouts apply. After the *response timeout* an unanswered probe is overdue, and the test
//! counts as failing. Once the test has been failing for the *fail timeout*, the backend can be
//! evicted. The *fail timer* measures that time.

use std::time::{Duration, Instant};

use super::clock::Clock;
use super::latency::{Latency, MAX_LINK_FAIL_TIMEOUT};
use super::recoveries::{OUTAGE_MIN, RecentRecoveries};
use super::types::Outcome;

/// The judge's caller abandons a probe after this long.
const PROBE_TIMEOUT: Duration = Duration::from_secs(15);

/// The last result of a test. The variants mean the same as those of [`Outcome`], and `since` is
/// when the current run of such results began.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum CheckResult {
    #[default]
    NoAnswerYet,
    Passed,
    NotSent(String),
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
pub(super) struct CheckState {
    pub(super) result: CheckResult,
    /// When the oldest unanswered probe was sent, or the last sign of life after that. It is `None`
    /// when no answer is awaited.
    pub(super) silent_since: Option<Instant>,
    pub(super) last_sent_at: Option<Instant>,
    pub(super) probes_since_pass: u32,
    /// A random factor for the wait before the next probe, so that a fleet does not probe in step.
    pub(super) interval_factor: f32,
    /// When the newest probe that passed was sent.
    pub(super) last_pass_sent_at: Option<Instant>,
    last_pass_received_at: Option<Instant>,
    fail_timer_restarted_at: Option<Instant>,
    pub(super) recoveries: RecentRecoveries,
    pub(super) latency: Option<Latency>,
    /// How long the test must fail before the backend can be evicted.
    pub(super) fail_timeout: Duration,
}

impl CheckState {
    pub(super) fn record_probe(&mut self, now: Instant, interval_factor: f32) {
        self.silent_since.get_or_insert(now);
        self.last_sent_at = Some(now);
        self.probes_since_pass = self.probes_since_pass.saturating_add(1);
        self.interval_factor = interval_factor;
    }

    /// Records the outcome of the probe sent at `sent_at`, and returns whether it ended an outage.
    pub(super) fn record_answer(
        &mut self,
        now: Instant,
        sent_at: Instant,
        outcome: Outcome,
    ) -> bool {
        let is_stale = self.last_pass_received_at.is_some_and(|passed_at| sent_at < passed_at);
        let oldest_sent_at = self.silent_since.unwrap_or(sent_at).min(sent_at);
        let awaits_older_probe = oldest_sent_at < sent_at && now < oldest_sent_at + PROBE_TIMEOUT;
        let failed_since = self.failed_since().unwrap_or(oldest_sent_at);
        let draining_since = self.draining_since().unwrap_or(now);

        match outcome {
            Outcome::Passed => return self.record_pass(now, sent_at),
            // A pass has arrived since this probe was sent, and the pass is the newer evidence.
            _ if is_stale => return false,
            // A local error must not hide that the backend has left an older probe unanswered.
            Outcome::Unasked(_) if awaits_older_probe => return false,
            Outcome::Unasked(cause) => self.result = CheckResult::NotSent(cause),
            // The last result stands (rule 5).
            Outcome::Throttled => {}
            Outcome::Refused => self.result = CheckResult::Refused { since: draining_since },
            Outcome::Leaving(cause) => {
                self.result = CheckResult::Leaving { since: draining_since, cause };
            }
            Outcome::Rejected(cause) => {
                self.result = CheckResult::Rejected { since: failed_since, cause };
            }
            Outcome::Failed(cause) | Outcome::Unfit(cause) => {
                self.result = CheckResult::Failed { since: failed_since, cause };
            }
        }
        self.silent_since = None;
        if self.has_passed() {
            self.probes_since_pass = 0;
        }
        false
    }

    /// A pass ends the failure, however late it arrives (rule 4). Returns whether it ended an outage.
    fn record_pass(&mut self, now: Instant, sent_at: Instant) -> bool {
        let trouble_since = self.failed_since().or(self.draining_since()).or(self.silent_since);
        self.result = CheckResult::Passed;
        self.silent_since = None;
        self.probes_since_pass = 0;
        self.last_pass_sent_at = self.last_pass_sent_at.max(Some(sent_at));
        self.last_pass_received_at = Some(now);
        match trouble_since {
            Some(since) => self.record_end_of_trouble(since, now),
            None => false,
        }
    }

    /// Returns whether the trouble lasted long enough to be an outage.
    fn record_end_of_trouble(&mut self, since: Instant, now: Instant) -> bool {
        let was_outage = now - since >= OUTAGE_MIN.max(self.fail_timeout / 2);
        if was_outage {
            self.recoveries.record(now);
        }
        was_outage
    }

    pub(super) fn record_latency(&mut self, now: Instant, sent_at: Instant, sample: Duration) {
        let was_overtaken = self.last_pass_sent_at.is_some_and(|passed| passed > sent_at);
        match &mut self.latency {
            None => self.latency = Some(Latency::new(now, sample)),
            // A later probe has already passed, so the delay was in this connection, not the server.
            Some(latency) if was_overtaken => latency.add_to_peak(now, sample),
            Some(latency) => latency.add(now, sample),
        }
    }

    /// Records that the backend sent a byte at `heard_at`, which restarts the fail timer (rule 2).
    /// Returns whether this ended an outage.
    ///
    /// An unanswered probe is still awaited afterwards, because another would cost a handshake.
    pub(super) fn record_sign_of_life(&mut self, heard_at: Instant) -> bool {
        self.restart_fail_timer(heard_at);
        match self.silent_since {
            Some(since) if since < heard_at => {
                self.silent_since = Some(heard_at);
                self.record_end_of_trouble(since, heard_at)
            }
            _ => false,
        }
    }

    /// Takes the time for which hawser was not running out of the current silence.
    pub(super) fn discount_pause(&mut self, now: Instant, pause: Duration) {
        if let Some(since) = self.silent_since {
            self.silent_since = Some((since + pause).min(now));
        }
    }

    pub(super) fn restart_fail_timer(&mut self, at: Instant) {
        self.fail_timer_restarted_at = self.fail_timer_restarted_at.max(Some(at));
    }

    /// Returns when the fail timer started, for a failure that began at `failing_since`.
    pub(super) fn fail_timer_start(&self, failing_since: Instant) -> Instant {
        match self.fail_timer_restarted_at {
            Some(restarted_at) => restarted_at.max(failing_since),
            None => failing_since,
        }
    }

    /// Forgets the result and the probes, which makes the test due at once. The measurements of the
    /// link are kept.
    pub(super) fn clear_result(&mut self) {
        *self = Self {
            latency: self.latency,
            recoveries: self.recoveries,
            fail_timeout: self.fail_timeout,
            ..Self::default()
        };
    }

    /// Returns how long an answer may take before it is overdue. An eviction check also gives the
    /// backend this long to answer.
    pub(super) fn response_timeout(&self) -> Duration {
        let least = self.fail_timeout.min(MAX_LINK_FAIL_TIMEOUT) / 4;
        // Readiness takes two exchanges, and a server that is steadily slow must not be overdue.
        let for_latency = (self.round_trip() * 3).min(self.fail_timeout / 2);
        for_latency.max(least)
    }

    pub(super) fn round_trip(&self) -> Duration {
        self.latency.as_ref().map_or(Duration::ZERO, Latency::round_trip)
    }

    pub(super) fn has_slowed(&self) -> bool {
        self.latency.as_ref().is_some_and(Latency::has_slowed)
    }

    /// Returns when the awaited answer becomes overdue, or `None` if none is awaited.
    pub(super) fn overdue_at(&self) -> Option<Instant> {
        Some(self.silent_since? + self.response_timeout())
    }

    /// Returns since when the test has been failing, by a bad answer or by an overdue one.
    pub(super) fn failing_since(&self, clock: &Clock) -> Option<Instant> {
        let is_overdue = self.overdue_at().is_some_and(|at| clock.has_reached(at));
        match self.failed_since() {
            Some(since) => Some(since),
            None if is_overdue => self.silent_since,
            None => None,
        }
    }

    /// Returns since when the answers have been failures or rejections. Silence does not count.
    pub(super) fn failed_since(&self) -> Option<Instant> {
        match self.result {
            CheckResult::Failed { since, .. } | CheckResult::Rejected { since, .. } => Some(since),
            _ => None,
        }
    }

    /// Returns since when the backend has announced its shutdown or refused connections (rule 6).
    pub(super) fn draining_since(&self) -> Option<Instant> {
        match self.result {
            CheckResult::Leaving { since, .. } | CheckResult::Refused { since } => Some(since),
            _ => None,
        }
    }

    pub(super) fn has_result(&self) -> bool {
        self.result != CheckResult::NoAnswerYet
    }

    /// Returns whether the last result is a pass, even if a later answer is overdue.
    pub(super) fn has_passed(&self) -> bool {
        self.result == CheckResult::Passed
    }

    /// Returns whether a probe that was sent at or after `time` has passed.
    pub(super) fn has_passed_since(&self, time: Instant) -> bool {
        self.last_pass_sent_at.is_some_and(|sent_at| sent_at >= time)
    }

    /// Returns whether the last result is a pass and no answer is overdue.
    pub(super) fn is_passing(&self, clock: &Clock) -> bool {
        self.has_passed() && self.failing_since(clock).is_none()
    }

    pub(super) fn is_rejected(&self) -> bool {
        matches!(self.result, CheckResult::Rejected { .. })
    }

    pub(super) fn refused_since(&self) -> Option<Instant> {
        match self.result {
            CheckResult::Refused { since } => Some(since),
            _ => None,
        }
    }

    /// Describes the state in words that follow the test's name, such as "silent for 1.0 s".
    pub(super) fn describe(&self, now: Instant) -> String {
        match (&self.result, self.silent_since) {
            (CheckResult::Failed { cause, .. }, _) => format!("failed: {cause}"),
            (CheckResult::Rejected { cause, .. }, _) => format!("was rejected: {cause}"),
            (_, Some(since)) if now - since >= self.response_timeout() => {
                format!("silent for {:.1} s", (now - since).as_secs_f32())
            }
            (CheckResult::NoAnswerYet, _) => "not answered yet".to_owned(),
            (CheckResult::NotSent(cause), _) => format!("could not be asked: {cause}"),
            (CheckResult::Leaving { cause, .. }, _) => format!("says: {cause}"),
            (CheckResult::Refused { .. }, _) => "failed: connection refused".to_owned(),
            (CheckResult::Passed, _) => match self.latency {
                Some(latency) => format!("passed in {:.1} ms", latency.last().as_secs_f32() * 1e3),
                None => "passed".to_owned(),
            },
        }
    }
}
