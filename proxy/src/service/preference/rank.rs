//! Combines a backend's health and its preference into the rank by which the workers choose.

use hawser_health::judge::{Standing, State};
use hawser_net::Eligibility;

pub(crate) struct Candidate {
    pub(crate) standing: Standing,
    pub(crate) prior_health: PriorHealth,
    pub(crate) is_backup: bool,
    /// With `--balance nearest`, a further backend has a higher tier. Otherwise all have the same.
    pub(crate) tier: u8,
}

/// The judge's rank of a backend that passes its tests, or that did so until it became suspect.
#[derive(Clone, Copy, Default)]
pub(crate) struct PriorHealth {
    rank: Option<u8>,
    evictions: u32,
}

impl PriorHealth {
    pub(crate) fn update(&mut self, standing: &Standing) {
        let is_usable = standing.eligibility() == Eligibility::Usable;
        self.rank = match standing.state {
            State::Ready | State::Recovering if is_usable => Some(standing.rank),
            State::Suspect if standing.usable && standing.evictions == self.evictions => self.rank,
            _ => None,
        };
        self.evictions = standing.evictions;
    }
}

/// The most significant part of a rank. The two in the middle exist only while a primary is suspect.
#[derive(Clone, Copy)]
enum Class {
    Usable,
    SuspectPrimary,
    WaitingBackup,
    LastResort,
}

/// Returns each candidate's rank: by health, then primaries before backups, then near before far.
///
/// There is one exception. A primary that was ahead of the backups stays ahead of them while it is
/// only suspect, because a connection that went to a backup for one late answer would stay there.
pub(crate) fn ranks(candidates: &[Candidate]) -> Vec<u32> {
    let is_usable_backup = |candidate: &Candidate| {
        candidate.is_backup && candidate.standing.eligibility() == Eligibility::Usable
    };
    let backups = candidates.iter().filter(|candidate| is_usable_backup(candidate));
    let best_backup = backups.map(|backup| backup.standing.rank).min();
    let keeps_its_place = |candidate: &Candidate| {
        let was_ahead = candidate.prior_health.rank.is_some_and(|rank| Some(rank) <= best_backup);
        !candidate.is_backup && candidate.standing.state == State::Suspect && was_ahead
    };
    let backups_wait = candidates.iter().any(keeps_its_place);

    let rank = |candidate: &Candidate| {
        let standing = &candidate.standing;
        let class = if keeps_its_place(candidate) {
            Class::SuspectPrimary
        } else if backups_wait && is_usable_backup(candidate) {
            Class::WaitingBackup
        } else if standing.state > State::Unknown
            || standing.eligibility() == Eligibility::LastResort
        {
            Class::LastResort
        } else {
            Class::Usable
        };
        u32::from_be_bytes([
            class as u8,
            standing.rank,
            u8::from(candidate.is_backup),
            candidate.tier,
        ])
    };
    candidates.iter().map(rank).collect()
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;
    use std::time::Duration;

    use State::{Down, Leaving, Ready, Recovering, Suspect, Unknown};

    use super::*;

    fn standing(state: State) -> Standing {
        Standing {
            backend: SocketAddr::from(([127, 0, 0, 1], 1)).into(),
            state,
            rank: if state <= Unknown { state as u8 } else { 10 + state as u8 },
            usable: true,
            evictions: 0,
            round_trip: Duration::ZERO,
            reachable_since: None,
        }
    }

    /// Returns a backend that has been in these states, one after the other.
    fn primary(states: &[State]) -> Candidate {
        let mut prior_health = PriorHealth::default();
        for &state in states {
            prior_health.update(&standing(state));
        }
        Candidate {
            standing: standing(states[states.len() - 1]),
            prior_health,
            is_backup: false,
            tier: 0,
        }
    }

    fn backup(states: &[State]) -> Candidate {
        Candidate { is_backup: true, ..primary(states) }
    }

    #[track_caller]
    fn assert_best_first(candidates: &[Candidate]) {
        let ranks = ranks(candidates);
        assert!(ranks.is_sorted_by(|a, b| a < b), "{ranks:x?}");
    }

    #[test]
    fn health_comes_before_preference() {
        let mut candidates = Vec::new();
        for state in State::ALL {
            let far = Candidate { tier: u8::MAX, ..primary(&[state]) };
            candidates.extend([primary(&[state]), far, backup(&[state])]);
        }
        assert_best_first(&candidates);
    }

    #[test]
    fn a_suspect_primary_stays_between_the_usable_primaries_and_the_backups() {
        assert_best_first(&[
            primary(&[Ready]),
            primary(&[Down, Recovering]),
            primary(&[Ready, Suspect, Suspect]),
            backup(&[Ready]),
            backup(&[Down, Recovering]),
            primary(&[Ready, Leaving]),
            backup(&[Ready, Suspect]),
            primary(&[Ready, Suspect, Down]),
        ]);
    }

    #[test]
    fn becoming_suspect_never_puts_a_primary_ahead_of_a_backup() {
        for before in [Unknown, Recovering, Leaving, Down] {
            assert_best_first(&[backup(&[Ready]), primary(&[Ready, before, Suspect])]);
        }
    }

    #[test]
    fn a_suspect_primary_loses_its_place_when_it_is_evicted_or_drained() {
        let evicted = Standing { evictions: 1, ..standing(Suspect) };
        let drained = Standing { usable: false, ..standing(Suspect) };
        for standing in [evicted, drained] {
            let mut candidate = Candidate { standing, ..primary(&[Ready, Suspect]) };
            candidate.prior_health.update(&standing);
            assert_best_first(&[backup(&[Ready]), candidate]);
        }
    }
}
