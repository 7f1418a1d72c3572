//! The only way to an eviction (rules 2, 3, 6 and 8).
//!
//! Shortly before a charge against a backend falls due, the backend and its best alternatives are
//! put to the same test at the same moment. It is evicted only if one of them passes and it does
//! not. With nobody fit to testify, its connections are held.

use std::time::{Duration, Instant};

use super::Judge;
use super::backend::Backend;
use super::clock::Clock;
use super::schedule::WITNESSES_MAX;
use super::track::Track;
use super::vocabulary::{Action, Role, State, Test};
use crate::Address;

pub(super) const DRAIN: Duration = Duration::from_secs(30);
/// Added at random to the drain of an address that may be a VIP.
const FALLBACK_SPREAD: Duration = Duration::from_secs(25);
/// A witness that only says "not now" is asked again after this.
const HEARING_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Offence {
    Failing(Test),
    Leaving(Test),
    Unlisted,
    Fallback,
}

#[derive(Clone, Copy)]
struct Charge {
    offence: Offence,
    since: Instant,
    due: Instant,
    /// What a witness must pass. Without probes there is nothing to ask.
    test: Option<Test>,
    /// How long the accused gets to answer.
    allowance: Duration,
}

#[derive(Debug)]
pub(super) struct Hearing {
    offence: Offence,
    opened_at: Instant,
    /// When we came back from the first short pause in it.
    resumed_at: Option<Instant>,
    witnesses: Vec<Address>,
}

impl Hearing {
    /// The accused's answer may be waiting unread, so its time starts again. Only once, or a host
    /// that is always late would never evict.
    pub(super) fn adjourn(&mut self, now: Instant) {
        self.resumed_at.get_or_insert(now);
    }

    fn closes_at(&self, charge: &Charge) -> Instant {
        charge.due.max(self.resumed_at.unwrap_or(self.opened_at) + charge.allowance)
    }
}

impl Judge {
    pub(super) fn try_backend(&mut self, clock: &Clock, at: usize) {
        let backend = &mut self.backends[at];
        if backend.traffic.open == 0 {
            (backend.occupied_since, backend.hearing) = (None, None);
            // Dials count as connections, and each wave of them is no news.
            backend.held &= backend.state > State::Unknown;
            return;
        }
        backend.occupied_since.get_or_insert(clock.now);
        let charges = self.charges(clock, at);
        let mut charges = charges.iter().flatten();

        if let Some(mut hearing) = self.backends[at].hearing.take() {
            let is_heard = |charge: &&Charge| {
                charge.offence == hearing.offence && charge.since <= hearing.opened_at
            };
            if let Some(charge) = charges.clone().find(is_heard) {
                hearing.witnesses.retain(|&witness| {
                    self.position(witness)
                        .is_some_and(|witness| self.may_testify(clock, witness, at, charge))
                });
                if let Some(witness) = self.convincing_witness(clock, &hearing, charge) {
                    return self.evict(clock, at, witness, charge);
                }
                let ends_at = hearing.closes_at(charge) + HEARING_LIMIT;
                if !hearing.witnesses.is_empty() && !clock.reached(ends_at) {
                    self.backends[at].hearing = Some(hearing);
                    return;
                }
            }
        }
        if charges.clone().any(|charge| self.open_hearing(clock, at, charge)) {
            return;
        }
        self.backends[at].held &= charges.clone().next().is_some();
        if let Some(charge) = charges.find(|charge| clock.reached(charge.due))
            && !std::mem::replace(&mut self.backends[at].held, true)
        {
            let reason = format!(
                "{}, but no other backend is shown to be better",
                self.accusation(clock, at, charge)
            );
            self.actions.push(Action::Hold { backend: self.backends[at].address, reason });
        }
    }

    /// Everything that is held against a backend, most urgent first.
    fn charges(&self, clock: &Clock, at: usize) -> [Option<Charge>; 3] {
        let backend = &self.backends[at];
        let charge = |offence, test: Option<Test>, since: Instant, due: Instant| {
            let allowance = test.map_or(Duration::ZERO, |test| backend.track(test).allowance());
            // Connections that arrive after an eviction get a hearing of their own.
            let due = due.max(backend.occupied_since.unwrap_or(clock.now) + allowance * 2);
            // We were away too, which is a failure shared with everyone.
            let due = self.comebacks.grace_for(since).map_or(due, |until| due.max(until));
            Charge { offence, since, due, test, allowance }
        };
        let failing = |test| {
            let since = backend.track(test).failing_since(clock)?;
            // Being rejected is our own trouble unless another backend accepts us.
            let is_ours = backend.track(test).is_rejected() && backend.state == State::Unknown;
            let due = backend.failure_counts_at(test, since);
            let since = backend.track(test).clock_start(since);
            (!is_ours).then(|| charge(Offence::Failing(test), Some(test), since, due))
        };
        let draining = self.reason_to_drain(backend).map(|(offence, since, wait)| {
            charge(offence, self.policy.tests.strongest(), since, since + wait)
        });
        [failing(Test::Heartbeat), failing(Test::Readiness), draining]
    }

    fn reason_to_drain(&self, backend: &Backend) -> Option<(Offence, Instant, Duration)> {
        let leaving =
            |test| Some((Offence::Leaving(test), backend.track(test).draining_since()?, DRAIN));
        let unlisted = backend.unlisted.then_some((Offence::Unlisted, backend.role_since, DRAIN));
        let fallback = || {
            let members = self.backends.iter().filter(|other| other.is_member());
            let member_ready_since = members.filter_map(|member| member.passing_since).min()?;
            let wait = DRAIN + FALLBACK_SPREAD.mul_f32(backend.lot);
            Some((Offence::Fallback, member_ready_since.max(backend.role_since), wait))
        };
        let fallback = (backend.role == Role::Fallback).then(fallback).flatten();
        let reasons = [leaving(Test::Readiness), leaving(Test::Heartbeat), unlisted, fallback];
        reasons.into_iter().flatten().min_by_key(|&(_, since, wait)| since + wait)
    }

    fn may_testify(&self, clock: &Clock, at: usize, accused: usize, charge: &Charge) -> bool {
        let witness = &self.backends[at];
        let is_better = match charge.offence {
            // In an etcd election nobody is ready, and a live server still beats a dead one.
            Offence::Failing(Test::Heartbeat) => witness.state != State::Down,
            Offence::Failing(Test::Readiness) => witness.state <= State::Leaving,
            _ => witness.state <= State::Recovering,
        };
        let member_answers = || {
            let answers = |other: &Backend| other.is_member() && other.heartbeat.is_passing(clock);
            self.backends.iter().any(answers)
        };
        let is_credible = witness.role == Role::Member
            || (charge.offence != Offence::Fallback && !member_answers());
        let passes = charge.test.is_none_or(|test| {
            let track = witness.track(test);
            let grace = |track: &Track| track.comebacks.grace_for(charge.since);
            let shared_until = grace(track).max(grace(&witness.heartbeat));
            track.is_passing(clock) && shared_until.is_none_or(|until| clock.reached(until))
        });
        at != accused && is_better && is_credible && witness.is_usable(&self.policy) && passes
    }

    fn open_hearing(&mut self, clock: &Clock, at: usize, charge: &Charge) -> bool {
        if !clock.reached(charge.due - charge.allowance) {
            return false;
        }
        let witnesses =
            self.best(WITNESSES_MAX, |other, _| self.may_testify(clock, other, at, charge));
        if witnesses.is_empty() {
            return false;
        }
        if let Some(test) = charge.test {
            // A kept connection was let in under the credentials and the clock of its day.
            let fresh = self.backends[at].track(test).is_rejected();
            witnesses.iter().for_each(|&witness| self.ask(clock, witness, test, fresh));
            self.ask(clock, at, test, false);
        }
        let witnesses = witnesses.iter().map(|&witness| self.backends[witness].address).collect();
        self.backends[at].hearing = Some(Hearing {
            offence: charge.offence,
            opened_at: clock.now,
            resumed_at: None,
            witnesses,
        });
        clock.reached(clock.now + charge.allowance);
        true
    }

    fn convincing_witness(
        &self,
        clock: &Clock,
        hearing: &Hearing,
        charge: &Charge,
    ) -> Option<usize> {
        if !clock.reached(hearing.closes_at(charge)) {
            return None;
        }
        hearing.witnesses.iter().filter_map(|&witness| self.position(witness)).find(|&witness| {
            let passed_probe_at = |test| self.backends[witness].track(test).passed_probe_at;
            charge.test.is_none_or(|test| passed_probe_at(test) >= Some(hearing.opened_at))
        })
    }

    fn evict(&mut self, clock: &Clock, at: usize, witness: usize, charge: &Charge) {
        let witness = &self.backends[witness];
        let testimony = charge
            .test
            .map_or_else(|| "is listed".to_owned(), |test| witness.track(test).describe(clock.now));
        let reason =
            format!("{}, and {} {testimony}", self.accusation(clock, at, charge), witness.address);
        let witness = witness.address;
        if matches!(charge.offence, Offence::Failing(_)) {
            self.recent_evictions.rotate_right(1);
            self.recent_evictions[0] = Some(clock.now);
        }
        let backend = &mut self.backends[at];
        backend.evictions = backend.evictions.wrapping_add(1);
        (backend.occupied_since, backend.held) = (None, false);
        let connections = backend.traffic.open;
        self.actions.push(Action::Evict { backend: backend.address, witness, connections, reason });
    }

    fn accusation(&self, clock: &Clock, at: usize, charge: &Charge) -> String {
        let seconds = (clock.now - charge.since).as_secs();
        let evidence =
            |test| format!("{test} {}", self.backends[at].track(test).describe(clock.now));
        match charge.offence {
            Offence::Failing(test) => evidence(test),
            Offence::Leaving(test) => format!("{} for {seconds} s", evidence(test)),
            Offence::Unlisted => format!("not listed for {seconds} s"),
            Offence::Fallback => {
                format!("it may be a VIP, a listed server has been ready for {seconds} s")
            }
        }
    }
}

impl Backend {
    fn is_member(&self) -> bool {
        self.role == Role::Member && !self.unlisted
    }
}
