//! One backend's state machine: from the findings of its tests to its state and rank.

use std::time::{Duration, Instant};

use super::clock::Clock;
use super::hearing::Hearing;
use super::latency::{LINK_PATIENCE_MAX, Latency};
use super::schedule::HintBudget;
use super::track::{Finding, Track};
use super::vocabulary::{
    Action, Outcome, Policy, Probe, Role, Standing, State, Test, Tests, Traffic,
};
use crate::Address;

/// The wait before a backend that failed once is ready again. It doubles with each failure.
const RETURN_WAIT: Duration = Duration::from_secs(1);
const RETURN_WAIT_MAX: Duration = Duration::from_secs(60);
const FALLS_FORGOTTEN_AFTER: Duration = Duration::from_secs(300);
/// Without probes, only trying again can show that a backend is back.
const RETRY_UNPROBED_AFTER: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Backend {
    pub(super) address: Address,
    pub(super) role: Role,
    /// Since when it has had this role or, if `unlisted`, none.
    pub(super) role_since: Instant,
    pub(super) unlisted: bool,
    pub(super) heartbeat: Track,
    pub(super) readiness: Track,
    pub(super) dial_failed_at: Option<Instant>,
    /// Its heartbeat answers, but only as far as a certificate that we do not trust.
    pub(super) untrusted: bool,
    pub(super) unfit: bool,
    /// Something else on its host is down, so it is second choice.
    pub(super) handicapped: bool,
    /// An operator has taken it out.
    pub(super) withheld: bool,
    pub(super) traffic: Traffic,
    pub(super) hints: HintBudget,
    /// A draw from 0 to 1, which spreads a fleet's resets over time.
    pub(super) lot: f32,

    pub(super) state: State,
    /// Since when it has been ready or recovering, hiccups aside.
    pub(super) passing_since: Option<Instant>,
    falls: u32,
    reachable_since: Option<Instant>,

    pub(super) hearing: Option<Hearing>,
    /// Since when it has had connections, or its last eviction.
    pub(super) occupied_since: Option<Instant>,
    pub(super) held: bool,
    pub(super) evictions: u32,
}

/// What a state rests on.
#[derive(Clone, Copy)]
enum Ground {
    Test(Test),
    Unlisted,
    Dials,
}

impl Backend {
    pub(super) fn new(now: Instant, address: Address, role: Role, lot: f32) -> Self {
        Self {
            address,
            role,
            role_since: now,
            unlisted: false,
            heartbeat: Track::default(),
            readiness: Track::default(),
            dial_failed_at: None,
            untrusted: false,
            unfit: false,
            handicapped: false,
            withheld: false,
            traffic: Traffic::default(),
            hints: HintBudget::new(now),
            lot,
            state: State::Unknown,
            passing_since: None,
            falls: 0,
            reachable_since: None,
            hearing: None,
            occupied_since: None,
            held: false,
            evictions: 0,
        }
    }

    pub(super) fn track(&self, test: Test) -> &Track {
        match test {
            Test::Heartbeat => &self.heartbeat,
            Test::Readiness => &self.readiness,
        }
    }

    pub(super) fn track_mut(&mut self, test: Test) -> &mut Track {
        match test {
            Test::Heartbeat => &mut self.heartbeat,
            Test::Readiness => &mut self.readiness,
        }
    }

    pub(super) fn note_answer(&mut self, now: Instant, probe: Probe, outcome: Outcome) {
        let is_condemned_by_silence =
            self.state == State::NotReady && self.readiness.failed_since().is_none();
        let outcome = match (probe.test, outcome) {
            // To reject us a server must be alive, which is all that a heartbeat asks (rule 5).
            (
                Test::Heartbeat,
                outcome @ (Outcome::Passed | Outcome::Throttled | Outcome::Rejected(_)),
            ) => {
                self.untrusted = matches!(outcome, Outcome::Rejected(_));
                Outcome::Passed
            }
            // A 429 ends the silence, and must not end the verdict with it (rule 5).
            (Test::Readiness, Outcome::Throttled) if is_condemned_by_silence => {
                Outcome::Failed("it was silent, and now turns the question away".to_owned())
            }
            (_, outcome) => outcome,
        };
        if probe.test == Test::Readiness && matches!(outcome, Outcome::Passed | Outcome::Unfit(_)) {
            self.unfit = outcome != Outcome::Passed;
        }
        let recovered = self.track_mut(probe.test).note_answer(now, probe.asked_at, outcome);
        if recovered && probe.test == Test::Heartbeat {
            self.note_return(now);
        }
    }

    pub(super) fn note_sign_of_life(&mut self, heard_at: Instant) {
        if self.heartbeat.note_sign_of_life(heard_at) {
            self.note_return(heard_at);
        }
    }

    /// While its heartbeat was out, readiness had no chance.
    fn note_return(&mut self, now: Instant) {
        match self.state {
            State::Down => self.readiness.expire(),
            _ => self.readiness.restart_clock(now),
        }
    }

    /// Patience is the configured time, or more if the link needs it (rule 4).
    pub(super) fn set_patience(&mut self, least: Duration) {
        let measured = [&self.heartbeat, &self.readiness].map(|t| t.latency.map(|l| l.patience()));
        let [heartbeat, readiness] = measured;
        for (track, link) in [
            (&mut self.heartbeat, heartbeat.or(readiness)),
            (&mut self.readiness, heartbeat.max(readiness)),
        ] {
            // Only an answer may undo a verdict.
            if self.state < State::NotReady || track.silent_since.is_none() {
                track.patience = least.max(link.unwrap_or(LINK_PATIENCE_MAX));
            }
        }
    }

    /// Whether the server slowed down before it fell silent, as an overloaded one does.
    pub(super) fn has_slowed(&self, test: Test) -> bool {
        let risen = |track: &Track| track.latency.as_ref().is_some_and(Latency::has_risen);
        risen(&self.heartbeat) || risen(self.track(test))
    }

    /// When a failure that began at `since` has lasted long enough.
    pub(super) fn failure_counts_at(&self, test: Test, since: Instant) -> Instant {
        let further = if self.has_slowed(test) { 5.0 + 10.0 * self.lot } else { 0.0 };
        let track = self.track(test);
        track.clock_start(since) + track.patience + Duration::from_secs_f32(further)
    }

    /// `accepted_elsewhere`: another backend passes readiness with our credentials (rule 5).
    pub(super) fn update_state(
        &mut self,
        clock: &Clock,
        policy: &Policy,
        accepted_elsewhere: bool,
    ) -> Option<Action> {
        let (mut state, ground) = self.assess(clock, policy, accepted_elsewhere);
        match state {
            State::Ready => state = self.serve_probation(clock),
            State::Suspect => {}
            State::NotReady | State::Down if self.passing_since.take().is_some() => self.falls += 1,
            _ => self.passing_since = None,
        }
        if !self.heartbeat.has_passed() || state == State::Down {
            self.reachable_since = None;
        } else {
            self.reachable_since.get_or_insert(clock.now);
        }
        let from = std::mem::replace(&mut self.state, state);
        (from != state).then(|| {
            let reason = self.explain(clock.now, ground);
            Action::Changed { backend: self.address, from, to: state, reason }
        })
    }

    /// The worst thing that is known decides.
    fn assess(&self, clock: &Clock, policy: &Policy, accepted_elsewhere: bool) -> (State, Ground) {
        let of_test = |test: Test, failed: State| {
            let track = self.track(test);
            let failing = track.failing_since(clock).map(|since| {
                if clock.reached(self.failure_counts_at(test, since)) {
                    failed
                } else {
                    State::Suspect
                }
            });
            let state = match track.finding {
                Finding::Rejected { .. } if accepted_elsewhere => State::NotReady,
                Finding::Rejected { .. } => State::Unknown,
                Finding::Failed { .. } if test == Test::Readiness => State::NotReady,
                Finding::Refused { .. } => State::Down,
                Finding::Leaving { .. } => failing.unwrap_or(State::Leaving),
                Finding::Passed => failing.unwrap_or(State::Ready),
                _ => failing.unwrap_or(State::Unknown),
            };
            (state, Ground::Test(test))
        };
        let assessed = match policy.tests {
            Tests::None => {
                let failing =
                    self.dial_failed_at.is_some_and(|at| !clock.reached(at + RETRY_UNPROBED_AFTER));
                (if failing { State::Down } else { State::Ready }, Ground::Dials)
            }
            Tests::Connect => of_test(Test::Heartbeat, State::Down),
            Tests::Both => {
                let heartbeat = of_test(Test::Heartbeat, State::Down);
                let readiness = of_test(Test::Readiness, State::NotReady);
                // Passing readiness shows life too, so a heartbeat only ever makes things worse.
                if heartbeat.0 >= readiness.0 && heartbeat.0 > State::Unknown {
                    heartbeat
                } else {
                    readiness
                }
            }
        };
        if self.unlisted && assessed.0 < State::Leaving {
            (State::Leaving, Ground::Unlisted)
        } else {
            assessed
        }
    }

    /// A backend that flaps waits longer each time (rule 4).
    fn serve_probation(&mut self, clock: &Clock) -> State {
        let since = *self.passing_since.get_or_insert(clock.now);
        if self.falls == 0 || clock.reached(since + FALLS_FORGOTTEN_AFTER) {
            self.falls = 0;
            return State::Ready;
        }
        if clock.reached(since + self.return_wait()) { State::Ready } else { State::Recovering }
    }

    fn return_wait(&self) -> Duration {
        RETURN_WAIT
            .saturating_mul(2_u32.saturating_pow(self.falls.saturating_sub(1)))
            .min(RETURN_WAIT_MAX)
    }

    fn explain(&self, now: Instant, ground: Ground) -> String {
        let evidence = match ground {
            Ground::Test(test) => format!("{test} {}", self.track(test).describe(now)),
            Ground::Unlisted => "it is no longer listed".to_owned(),
            Ground::Dials if self.state == State::Down => "a dial failed".to_owned(),
            Ground::Dials => "it is not probed, and no dial has failed lately".to_owned(),
        };
        match self.state {
            State::Recovering => format!("{evidence}; ready in {} s", self.return_wait().as_secs()),
            _ => evidence,
        }
    }

    /// Lower is better (rules 1, 5, 7 and 8).
    pub(super) fn rank(&self) -> u8 {
        match (self.state, self.role) {
            (State::Ready, Role::Member) if !self.handicapped => 0,
            (State::Ready, Role::Member) => 1,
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

    /// Whether it may get new connections (rule 7).
    pub(super) fn is_usable(&self, policy: &Policy) -> bool {
        !self.withheld && (self.passing_since.is_some() || !(policy.refuse_unready || self.unfit))
    }

    pub(super) fn standing(&self, policy: &Policy) -> Standing {
        let round_trip = self.heartbeat.round_trip();
        Standing {
            backend: self.address,
            state: self.state,
            rank: self.rank(),
            usable: self.is_usable(policy),
            evictions: self.evictions,
            round_trip: Duration::from_millis(round_trip.as_millis() as u64 / 10 * 10),
            reachable_since: self.reachable_since.filter(|_| self.state != State::Suspect),
        }
    }
}
