//! Everything that the judge knows about one backend, and the rank that follows from it.

use std::time::{Duration, Instant};

use hawser_net::Address;

use super::check::{CheckResult, CheckState};
use super::eviction_check::EvictionCheck;
use super::hint_budget::HintBudget;
use super::latency::{Latency, MAX_LINK_FAIL_TIMEOUT};
use super::probe_history::ProbeHistory;
use super::steady_traffic::SteadyTraffic;
use super::types::{Outcome, Policy, Probe, Role, Standing, State, Test, Traffic};

/// A server that slowed down before it failed may only be overloaded. Its fail timeout is longer by
/// the minimum plus a random part of the spread (rule 4).
const OVERLOAD_DELAY_MIN_SECONDS: f32 = 5.0;
const OVERLOAD_DELAY_SPREAD_SECONDS: f32 = 10.0;
/// A backend that is restored as down has been failing for this long, which is more than latency and
/// overload can add to a fail timeout.
const RESTORED_FAILURE_AGE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Backend {
    pub(super) address: Address,
    pub(super) role: Role,
    /// It was removed from the list, and is remembered while it drains.
    pub(super) unlisted: bool,
    /// When `role` or `unlisted` last changed.
    pub(super) listing_changed_at: Instant,
    /// Another service on its host is down, so it ranks below the other ready backends.
    pub(super) demoted: bool,
    /// An operator has drained or evicted it.
    pub(super) admin_disabled: bool,
    /// An operator has drained or evicted it for a limited time.
    pub(super) last_resort: bool,
    /// It belongs to another cluster, or may do so.
    pub(super) foreign: bool,
    /// A random number from 0 to 1 that delays some evictions, to spread a fleet's resets over time.
    pub(super) jitter: f32,

    pub(super) heartbeat: CheckState,
    pub(super) readiness: CheckState,
    pub(super) probe_history: ProbeHistory,
    /// Its last heartbeat was rejected, as happens when we do not trust its certificate.
    pub(super) untrusted: bool,
    /// Readiness reported [`Outcome::Unfit`], and has not passed since.
    unfit: bool,
    pub(super) dial_failed_at: Option<Instant>,
    pub(super) traffic: Traffic,
    pub(super) steady_traffic: SteadyTraffic,
    pub(super) hint_budget: HintBudget,

    pub(super) state: State,
    /// Since when it has been ready or recovering. Being suspect in between does not reset this.
    pub(super) passing_since: Option<Instant>,
    /// How often it has lately gone from passing to not ready or down. This sets its hold-down time.
    pub(super) flaps: u32,
    pub(super) reachable_since: Option<Instant>,

    pub(super) eviction_check: Option<EvictionCheck>,
    /// Since when it has had connections. An eviction resets this.
    pub(super) has_connections_since: Option<Instant>,
    /// Whether the current hold has been reported, so that it is reported only once.
    pub(super) hold_reported: bool,
    evictions: u32,
}

impl Backend {
    pub(super) fn new(now: Instant, address: Address, role: Role, jitter: f32) -> Self {
        Self {
            address,
            role,
            unlisted: false,
            listing_changed_at: now,
            demoted: false,
            admin_disabled: false,
            last_resort: false,
            foreign: false,
            jitter,
            heartbeat: CheckState::default(),
            readiness: CheckState::default(),
            probe_history: ProbeHistory::default(),
            untrusted: false,
            unfit: false,
            dial_failed_at: None,
            traffic: Traffic::default(),
            steady_traffic: SteadyTraffic::default(),
            hint_budget: HintBudget::new(now),
            state: State::Unknown,
            passing_since: None,
            flaps: 0,
            reachable_since: None,
            eviction_check: None,
            has_connections_since: None,
            hold_reported: false,
            evictions: 0,
        }
    }

    pub(super) fn check(&self, test: Test) -> &CheckState {
        #[cfg(test)]
        super::scale_tests::count_look();
        match test {
            Test::Heartbeat => &self.heartbeat,
            Test::Readiness => &self.readiness,
        }
    }

    pub(super) fn check_mut(&mut self, test: Test) -> &mut CheckState {
        match test {
            Test::Heartbeat => &mut self.heartbeat,
            Test::Readiness => &mut self.readiness,
        }
    }

    /// Describes one test for the log, such as "heartbeat silent for 1.0 s".
    pub(super) fn describe(&self, now: Instant, test: Test) -> String {
        format!("{test} {}", self.check(test).describe(now))
    }

    pub(super) fn is_listed_member(&self) -> bool {
        self.role == Role::Member && !self.unlisted
    }

    /// Returns whether it is not ready or down. Only an answer from the backend may end those states,
    /// so the timers behind them must not be lengthened or restarted for a reason on our side.
    pub(super) fn has_failed(&self) -> bool {
        self.state >= State::NotReady
    }

    /// Returns since when it has refused the connections of either test.
    pub(super) fn refused_since(&self) -> Option<Instant> {
        self.heartbeat.refused_since().or(self.readiness.refused_since())
    }

    /// Returns whether the other test has been refused a connection and this one has not. The kept
    /// connection of this test is then the only way to tell a drain from a hang (rule 6).
    pub(super) fn has_only_kept_connection(&self, test: Test) -> bool {
        self.refused_since().is_some() && self.check(test).refused_since().is_none()
    }

    /// Returns whether that last connection is busy with a probe. Another probe would be refused, and
    /// the refusal would end the silence that is being timed.
    pub(super) fn awaits_last_connection(&self, test: Test) -> bool {
        self.has_only_kept_connection(test) && self.check(test).silent_since.is_some()
    }

    pub(super) fn record_answer(&mut self, now: Instant, probe: Probe, outcome: Outcome) {
        match probe.test {
            Test::Heartbeat => self.record_heartbeat(now, probe.asked_at, outcome),
            Test::Readiness => self.record_readiness(now, probe.asked_at, outcome),
        }
    }

    fn record_heartbeat(&mut self, now: Instant, sent_at: Instant, mut outcome: Outcome) {
        // Only a live server can throttle or reject us, and a heartbeat tests no more (rule 5).
        if matches!(outcome, Outcome::Passed | Outcome::Throttled | Outcome::Rejected(_)) {
            self.untrusted = matches!(outcome, Outcome::Rejected(_));
            outcome = Outcome::Passed;
        }
        let ended_outage = self.heartbeat.record_answer(now, sent_at, outcome);
        if ended_outage {
            self.restart_readiness(now);
        }
    }

    fn record_readiness(&mut self, now: Instant, sent_at: Instant, mut outcome: Outcome) {
        let failed_by_silence =
            self.state == State::NotReady && self.readiness.failed_since().is_none();
        match outcome {
            Outcome::Passed => self.unfit = false,
            Outcome::Unfit(_) => self.unfit = true,
            // A 429 ends the silence, but the backend must stay not ready (rule 5).
            Outcome::Throttled if failed_by_silence => {
                let cause = "it was silent, and now turns the question away";
                outcome = Outcome::Failed(cause.to_owned());
            }
            _ => {}
        }
        self.readiness.record_answer(now, sent_at, outcome);
    }

    pub(super) fn record_sign_of_life(&mut self, heard_at: Instant) {
        let ended_outage = self.heartbeat.record_sign_of_life(heard_at);
        if ended_outage {
            self.restart_readiness(heard_at);
        }
    }

    /// Readiness could not pass during an outage of the heartbeat, so that time must not count.
    fn restart_readiness(&mut self, now: Instant) {
        if self.state == State::Down {
            // The last result may describe a process that has since been replaced.
            self.readiness.clear_result();
        } else {
            self.readiness.restart_fail_timer(now);
        }
    }

    /// Makes the workers reset this backend's connections, which they do when the count changes.
    pub(super) fn count_eviction(&mut self) {
        self.evictions = self.evictions.wrapping_add(1);
    }

    /// Sets each test's fail timeout to `least`, or to more if the link needs it (rule 4).
    pub(super) fn update_fail_timeouts(&mut self, least: Duration) {
        let heartbeat = self.heartbeat.latency.as_ref().map(Latency::fail_timeout);
        let readiness = self.readiness.latency.as_ref().map(Latency::fail_timeout);
        self.update_fail_timeout(Test::Heartbeat, least, heartbeat.or(readiness));
        self.update_fail_timeout(Test::Readiness, least, heartbeat.max(readiness));
    }

    fn update_fail_timeout(&mut self, test: Test, least: Duration, for_link: Option<Duration>) {
        if self.has_failed() && self.check(test).silent_since.is_some() {
            return;
        }
        // A link that has not been measured yet is assumed to be slow.
        let for_link = for_link.unwrap_or(MAX_LINK_FAIL_TIMEOUT);
        self.check_mut(test).fail_timeout = least.max(for_link);
    }

    /// Returns whether the server's latest answers were slow, as those of an overloaded one are.
    pub(super) fn has_slowed(&self, test: Test) -> bool {
        self.heartbeat.has_slowed() || self.check(test).has_slowed()
    }

    /// Returns when the fail timer expires, for a failure of `test` that began at `failing_since`.
    pub(super) fn fail_deadline(&self, test: Test, failing_since: Instant) -> Instant {
        let check = self.check(test);
        let mut deadline = check.fail_timer_start(failing_since) + check.fail_timeout;
        if self.has_slowed(test) {
            let delay = OVERLOAD_DELAY_MIN_SECONDS + OVERLOAD_DELAY_SPREAD_SECONDS * self.jitter;
            deadline += Duration::from_secs_f32(delay);
        }
        deadline
    }

    /// Sets `state`, together with test results that keep it until new probes are answered.
    pub(super) fn restore_state(
        &mut self,
        now: Instant,
        state: State,
        since: Instant,
        reason: &str,
        latency: Option<Duration>,
    ) {
        let failed =
            |since| CheckResult::Failed { since, cause: format!("before the upgrade, {reason}") };
        let mut heartbeat = CheckResult::Passed;
        let mut readiness = CheckResult::Passed;
        match state {
            State::Unknown => return,
            State::Leaving if !self.unlisted => {
                readiness = CheckResult::Leaving { since, cause: "it is shutting down".to_owned() };
            }
            State::Ready | State::Recovering | State::Leaving => {}
            State::Suspect => heartbeat = failed(now),
            State::NotReady => readiness = failed(now),
            State::Down => {
                heartbeat = failed(now.checked_sub(RESTORED_FAILURE_AGE).unwrap_or(since));
                readiness = CheckResult::NoAnswerYet;
            }
        }
        self.heartbeat.result = heartbeat;
        self.readiness.result = readiness;
        if self.unlisted {
            self.listing_changed_at = since;
        }
        if let Some(latency) = latency {
            self.heartbeat.record_latency(now, now, latency);
        }
        self.state = state;
        self.passing_since = match state {
            State::Ready | State::Recovering | State::Suspect => Some(since),
            _ => None,
        };
    }

    /// Returns its place in the order for new connections. Lower is better (rules 1, 5, 7 and 8).
    pub(super) fn rank(&self) -> u8 {
        #[cfg(test)]
        super::scale_tests::count_look();
        if self.last_resort && self.state <= State::Unknown {
            return Standing::TIMED_ORDER_RANK;
        }
        match (self.state, self.role) {
            (State::Ready, Role::Member) if !self.demoted => 0,
            (State::Ready, Role::Member) => Standing::DEMOTED_RANK,
            (State::Recovering, Role::Member) => 2,
            (State::Ready | State::Recovering, Role::Fallback) => 3,
            (State::Unknown, Role::Member) if self.heartbeat.has_passed() => 4,
            (State::Unknown, Role::Fallback) if self.heartbeat.has_passed() => 5,
            (State::Unknown, _) => 6,
            (State::Leaving, _) => 7,
            (State::Suspect, _) => 8,
            (State::NotReady, _) => 9,
            (State::Down, _) => 10,
        }
    }

    /// Returns whether it must get no new connections, even as a last resort (rule 7).
    pub(super) fn is_excluded(&self, policy: &Policy) -> bool {
        if self.admin_disabled || self.foreign {
            return true;
        }
        self.passing_since.is_none() && (policy.refuse_unready || self.unfit)
    }

    pub(super) fn standing(&self, policy: &Policy) -> Standing {
        let round_trip_millis = self.heartbeat.round_trip().as_millis() as u64;
        Standing {
            backend: self.address,
            state: self.state,
            rank: self.rank(),
            usable: !self.is_excluded(policy),
            evictions: self.evictions,
            round_trip: Duration::from_millis(round_trip_millis / 10 * 10),
            reachable_since: if self.state == State::Suspect { None } else { self.reachable_since },
        }
    }
}
