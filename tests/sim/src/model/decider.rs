//! The judge's interface as a trait, so that a naive rule can take its place for comparison.

use std::time::{Duration, Instant};

use hawser_health::Address;
use hawser_health::judge::{Action, Hint, Judge, Outcome, Probe, Role, Standing, Traffic};

use super::address::index_of;

pub(crate) trait Decider {
    fn set_backends(&mut self, now: Instant, listed: &[(Address, Role)]);
    fn on_answer(&mut self, now: Instant, probe: Probe, outcome: Outcome, took: Option<Duration>);
    fn on_hint(&mut self, now: Instant, backend: Address, hint: Hint);
    /// Returns the actions and the next deadline.
    fn step(&mut self, now: Instant, traffic: &[Traffic]) -> (Vec<Action>, Instant);
    fn standings(&self) -> Vec<Standing>;
    fn is_settling(&self) -> bool;
}

impl Decider for Judge {
    fn set_backends(&mut self, now: Instant, listed: &[(Address, Role)]) {
        self.set_backends(now, listed);
    }

    fn on_answer(&mut self, now: Instant, probe: Probe, outcome: Outcome, took: Option<Duration>) {
        self.on_answer(now, probe, outcome, took);
    }

    fn on_hint(&mut self, now: Instant, backend: Address, hint: Hint) {
        self.on_hint(now, backend, hint);
    }

    fn step(&mut self, now: Instant, traffic: &[Traffic]) -> (Vec<Action>, Instant) {
        let actions = self.step(now, |backend| traffic[index_of(backend)]);
        (actions, self.deadline())
    }

    fn standings(&self) -> Vec<Standing> {
        self.standings()
    }

    fn is_settling(&self) -> bool {
        self.is_settling()
    }
}
