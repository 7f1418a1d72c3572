//! The warning that a problem on our side, such as bad credentials, hides readiness (rule 5).

use std::time::{Duration, Instant};

use super::backend::Backend;
use super::check::CheckResult;
use super::clock::Clock;
use super::pool::Pool;
use super::types::{Action, Test};

const WARNING_INTERVAL_MIN: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct OwnTroubleWarning {
    /// The warning has been given, and no backend has passed since.
    is_active: bool,
    warned_at: Option<Instant>,
}

impl OwnTroubleWarning {
    /// Lets trouble with new credentials have a warning of its own.
    pub(super) fn end_period(&mut self) {
        self.is_active = false;
    }

    /// Warns once for each period of trouble, and only when no backend might still accept us.
    pub(super) fn update(&mut self, pool: &mut Pool, clock: &Clock) {
        let Some(test) = pool.policy.tests.strongest() else { return };
        if pool.backends.iter().any(|backend| backend.check(test).is_passing(clock)) {
            self.is_active = false;
            return;
        }
        let might_accept_us =
            |backend: &Backend| !shows_own_trouble(backend, test) && !backend.has_failed();
        if self.is_active || pool.backends.iter().any(might_accept_us) {
            return;
        }
        if let Some(warned_at) = self.warned_at
            && !clock.has_reached(warned_at + WARNING_INTERVAL_MIN)
        {
            return;
        }
        let Some(backend) = pool.backends.iter().find(|backend| shows_own_trouble(backend, test))
        else {
            return;
        };
        self.is_active = true;
        self.warned_at = Some(clock.now);
        let check = backend.check(test);
        pool.actions.push(Action::OwnTrouble {
            rejected: check.is_rejected(),
            reason: format!("{test} of {} {}", backend.address, check.describe(clock.now)),
        });
    }
}

fn shows_own_trouble(backend: &Backend, test: Test) -> bool {
    matches!(backend.check(test).result, CheckResult::Rejected { .. } | CheckResult::NotSent(_))
}
