//! What the rules need to know about all the backends at once.
//!
//! A rule runs for each backend. If it also searched the others, a step would take quadratic time
//! when many fail together. So each step works these answers out once, after it has set the states.

use std::sync::OnceLock;
use std::time::Instant;

use hawser_net::Eligibility;

use super::backend::Backend;
use super::clock::Clock;
use super::types::{Policy, Role, Test};

/// With up to this many backends, every one of them is a candidate.
const ALL_ARE_CANDIDATES_MAX: usize = 32;
/// How many candidates a larger service takes from each group, in each of two orders.
const CANDIDATES_PER_GROUP: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Overview {
    pub(super) has_usable_backend: bool,
    /// Whether a listed member that is under no timed order passes its heartbeat.
    pub(super) is_member_alive: bool,
    /// The earliest time since which a listed member has been passing.
    pub(super) first_member_passing_since: Option<Instant>,
    last_heartbeat_pass_sent_at: Option<Instant>,
    last_readiness_pass_sent_at: Option<Instant>,
    /// The time of the step. It is `None` if the backends have changed since.
    made_at: Option<Instant>,
    /// Only a step in which a backend is in trouble needs these.
    candidates: OnceLock<Vec<usize>>,
}

impl Overview {
    pub(super) fn new(backends: &[Backend], policy: &Policy, clock: &Clock) -> Self {
        let members = || backends.iter().filter(|backend| backend.is_listed_member());
        let last_pass_sent_at = |test| {
            backends.iter().filter_map(|backend| backend.check(test).last_pass_sent_at).max()
        };
        Self {
            has_usable_backend: backends
                .iter()
                .any(|backend| backend.standing(policy).eligibility() == Eligibility::Usable),
            is_member_alive: members()
                .any(|member| !member.last_resort && member.heartbeat.is_passing(clock)),
            first_member_passing_since: members().filter_map(|member| member.passing_since).min(),
            last_heartbeat_pass_sent_at: last_pass_sent_at(Test::Heartbeat),
            last_readiness_pass_sent_at: last_pass_sent_at(Test::Readiness),
            made_at: Some(clock.now),
            candidates: OnceLock::new(),
        }
    }

    /// Returns whether any backend has passed a probe that was sent at or after `time`.
    pub(super) fn has_any_passed_since(&self, test: Test, time: Instant) -> bool {
        let sent_at = match test {
            Test::Heartbeat => self.last_heartbeat_pass_sent_at,
            Test::Readiness => self.last_readiness_pass_sent_at,
        };
        sent_at.is_some_and(|sent_at| sent_at >= time)
    }

    /// Returns the indexes of the backends among which witnesses and alternatives are sought, best
    /// first. Their number has a bound that does not depend on the number of backends.
    pub(super) fn candidates(&self, backends: &[Backend], policy: &Policy) -> &[usize] {
        self.candidates.get_or_init(|| {
            let mut candidates = match self.made_at {
                Some(now) if backends.len() > ALL_ARE_CANDIDATES_MAX => {
                    best_of_each_group(backends, policy, &Clock::new(now))
                }
                _ => (0..backends.len()).collect(),
            };
            candidates.sort_by_key(|&index| (backends[index].rank(), index));
            candidates.dedup();
            candidates
        })
    }
}

/// What a witness needs depends on the eviction: a role, a test that it passes, and no recent
/// recovery. So each combination of role and test contributes its backends of the best rank, and
/// those that have gone longest without an outage.
fn best_of_each_group(backends: &[Backend], policy: &Policy, clock: &Clock) -> Vec<usize> {
    let mut candidates = Vec::new();
    for role in [Role::Member, Role::Fallback] {
        for test in [None, Some(Test::Heartbeat), Some(Test::Readiness)] {
            let mut group = Vec::new();
            for (index, backend) in backends.iter().enumerate() {
                if backend.role == role
                    && !backend.is_excluded(policy)
                    && test.is_none_or(|test| backend.check(test).is_passing(clock))
                {
                    let recovered_at = last_recovery(backend, test.unwrap_or(Test::Heartbeat));
                    group.push(Candidate { index, rank: backend.rank(), recovered_at });
                }
            }
            candidates.extend(first_few(&mut group, |one| (one.rank, one.index)));
            candidates.extend(first_few(&mut group, |one| (one.recovered_at, one.rank, one.index)));
        }
    }
    candidates
}

struct Candidate {
    index: usize,
    rank: u8,
    recovered_at: Option<Instant>,
}

fn last_recovery(backend: &Backend, test: Test) -> Option<Instant> {
    backend.check(test).recoveries.newest().max(backend.heartbeat.recoveries.newest())
}

/// Returns the indexes of the candidates with the least keys, in linear time.
fn first_few<K: Ord>(group: &mut [Candidate], key: impl Fn(&Candidate) -> K) -> Vec<usize> {
    if group.len() > CANDIDATES_PER_GROUP {
        group.select_nth_unstable_by_key(CANDIDATES_PER_GROUP, key);
    }
    group.iter().take(CANDIDATES_PER_GROUP).map(|candidate| candidate.index).collect()
}
