//! A rule to compare the judge with. It has hawser's cheap heartbeat and affinity and nothing else:
//! a backend whose heartbeat goes unanswered for too long is down and loses its connections.

use std::time::{Duration, Instant};

use hawser_health::Address;
use hawser_health::judge::{Action, Hint, Outcome, Probe, Role, Standing, State, Test, Traffic};

use super::address::index_of;
use super::decider::Decider;
use crate::time::seconds;

const INTERVAL: Duration = seconds(1);
const PROBE_TIMEOUT: Duration = seconds(15);

pub(crate) struct Naive {
    timeout: Duration,
    backends: Vec<Backend>,
}

struct Backend {
    address: Address,
    ask_at: Instant,
    /// Only one probe is sent at a time, so that this rule adds no handshakes of its own.
    asked_at: Option<Instant>,
    is_up: bool,
}

impl Naive {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { timeout, backends: Vec::new() }
    }
}

impl Decider for Naive {
    fn set_backends(&mut self, now: Instant, listed: &[(Address, Role)]) {
        let new = |&(address, _)| Backend { address, ask_at: now, asked_at: None, is_up: true };
        self.backends = listed.iter().map(new).collect();
    }

    fn on_answer(&mut self, now: Instant, probe: Probe, outcome: Outcome, _: Option<Duration>) {
        for backend in self.backends.iter_mut().filter(|known| known.address == probe.backend) {
            backend.is_up = outcome == Outcome::Passed;
            backend.asked_at = None;
            backend.ask_at = now + INTERVAL;
        }
    }

    fn on_hint(&mut self, _: Instant, _: Address, _: Hint) {}

    fn step(&mut self, now: Instant, traffic: &[Traffic]) -> (Vec<Action>, Instant) {
        let mut actions = Vec::new();
        let mut deadline = now + INTERVAL;
        for known in &mut self.backends {
            let backend = known.address;
            if now >= known.ask_at {
                known.asked_at = Some(now);
                known.ask_at = now + PROBE_TIMEOUT;
                let test = Test::Heartbeat;
                actions.push(Action::Ask(Probe { backend, test, asked_at: now, fresh: false }));
            }
            let is_late = known.asked_at.is_some_and(|at| now >= at + self.timeout);
            if is_late {
                known.asked_at = None;
            }
            if is_late && known.is_up {
                known.is_up = false;
                let connections = traffic[index_of(backend)].open;
                let reason = "a heartbeat was late".to_owned();
                actions.push(Action::Evict { backend, witness: backend, connections, reason });
            }
            let next_event = match known.asked_at {
                Some(asked_at) => asked_at + self.timeout,
                None => known.ask_at,
            };
            deadline = deadline.min(next_event);
        }
        (actions, deadline)
    }

    fn standings(&self) -> Vec<Standing> {
        let standing = |backend: &Backend| Standing {
            backend: backend.address,
            state: if backend.is_up { State::Ready } else { State::Down },
            rank: u8::from(!backend.is_up),
            usable: true,
            evictions: 0,
            round_trip: Duration::ZERO,
            reachable_since: None,
        };
        let mut standings: Vec<_> = self.backends.iter().map(standing).collect();
        standings.sort_by_key(|standing| standing.rank);
        standings
    }

    fn is_settling(&self) -> bool {
        false
    }
}
