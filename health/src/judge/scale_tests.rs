//! The judge's work for one backend does not grow with their number, whatever happens to them.
//!
//! The work is counted as the number of times that a rule looks at a backend's test or rank.

use std::cell::Cell;
use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use hawser_net::Address;

use super::{Action, Judge, Outcome, Policy, Probe, Role, State, Test, Tests, Traffic};

const TICK: Duration = Duration::from_millis(1);

thread_local! {
    static LOOKS: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn count_look() {
    LOOKS.set(LOOKS.get() + 1);
}

/// Drives a judge as the monitor does. Every backend has a connection, and answers within a tick.
struct Service {
    judge: Judge,
    now: Instant,
    in_flight: VecDeque<Probe>,
    has_new_answers: bool,
    evicted: Vec<u32>,
}

fn address(number: u32) -> Address {
    SocketAddr::from((Ipv4Addr::from(number), 443)).into()
}

fn number(address: Address) -> u32 {
    let Address::Ip(SocketAddr::V4(address)) = address else { unreachable!() };
    address.ip().to_bits()
}

impl Service {
    #[expect(clippy::disallowed_methods, reason = "virtual time needs an origin")]
    fn start(backends: u32, role: impl Fn(u32) -> Role) -> Self {
        let now = Instant::now();
        let failover_after = Duration::from_secs(1);
        let policy = Policy { failover_after, tests: Tests::Both, refuse_unready: false };
        let mut judge = Judge::new(now, policy, 1);
        let listed: Vec<_> = (0..backends).map(|number| (address(number), role(number))).collect();
        judge.set_backends(now, &listed);
        let mut service = Self {
            judge,
            now,
            in_flight: VecDeque::new(),
            has_new_answers: false,
            evicted: Vec::new(),
        };
        service.run(3, |_, _| Some(Outcome::Passed));
        assert_eq!(service.count(State::Ready), backends as usize);
        service
    }

    /// `answer` returns `None` for a probe that gets no answer.
    fn run(&mut self, seconds: u64, answer: impl Fn(u32, Test) -> Option<Outcome>) {
        let end = self.now + Duration::from_secs(seconds);
        while self.now < end {
            while let Some(probe) = self.in_flight.pop_front() {
                if let Some(outcome) = answer(number(probe.backend), probe.test) {
                    self.judge.on_answer(self.now, probe, outcome, Some(TICK));
                    self.has_new_answers = true;
                }
            }
            if self.now >= self.judge.deadline()
                || (self.has_new_answers && self.now >= self.judge.earliest_step())
            {
                self.step();
            }
            self.now += TICK;
        }
    }

    fn step(&mut self) {
        self.has_new_answers = false;
        for action in self.judge.step(self.now, |_| Traffic { open: 1, heard_at: None }) {
            match action {
                Action::Ask(probe) => self.in_flight.push_back(probe),
                Action::Evict { backend, .. } => self.evicted.push(number(backend)),
                _ => {}
            }
        }
    }

    fn count(&self, state: State) -> usize {
        self.judge.standings().iter().filter(|standing| standing.state == state).count()
    }
}

fn failed() -> Option<Outcome> {
    Some(Outcome::Failed("500".to_owned()))
}

fn assert_work_is_linear(story: impl Fn(u32)) {
    let looks_per_backend = |backends| {
        LOOKS.set(0);
        story(backends);
        LOOKS.get() / u64::from(backends)
    };
    let few = looks_per_backend(64);
    let many = looks_per_backend(1_024);
    assert!(many <= few * 3 / 2, "{few} looks at each of 64 backends, and {many} at each of 1,024");
}

#[test]
fn the_work_is_linear_when_all_backends_start_and_pass() {
    assert_work_is_linear(|backends| {
        let mut service = Service::start(backends, |_| Role::Member);
        service.run(5, |_, _| Some(Outcome::Passed));
        assert_eq!(service.count(State::Ready), backends as usize);
    });
}

#[test]
fn the_work_is_linear_when_all_backends_fail_and_half_of_them_recover() {
    assert_work_is_linear(|backends| {
        let mut service = Service::start(backends, |_| Role::Member);
        service.run(3, |_, _| failed());
        assert_eq!(service.count(State::Down), backends as usize);
        service.run(7, |number, _| if number % 2 == 0 { Some(Outcome::Passed) } else { failed() });
        assert!(service.count(State::Down) <= backends as usize / 2);
        assert_eq!(service.evicted, [0; 0], "the others are in their grace period");
    });
}

#[test]
fn the_work_is_linear_when_all_members_go_silent_beside_as_many_fallbacks() {
    assert_work_is_linear(|backends| {
        let is_member = |number| number >= backends / 2;
        let role = |number| if is_member(number) { Role::Member } else { Role::Fallback };
        let mut service = Service::start(backends, role);
        service.run(8, |number, _| if is_member(number) { None } else { Some(Outcome::Passed) });
        service.evicted.sort_unstable();
        service.evicted.dedup();
        assert_eq!(service.evicted, Vec::from_iter(backends / 2..backends));
    });
}

#[test]
fn the_only_witness_is_found_behind_hundreds_that_are_in_their_grace_period() {
    const DEAD: u32 = 0;
    const STEADY: u32 = 499;
    let mut service = Service::start(500, |_| Role::Member);
    // While it is taken out it is no witness, so nothing is evicted before the others recover.
    service.judge.set_admin_disabled(|backend| backend == address(STEADY));
    service.run(3, |number, _| if number == STEADY { Some(Outcome::Passed) } else { failed() });
    let all_but_one = |number, _| if number == DEAD { failed() } else { Some(Outcome::Passed) };
    service.run(6, all_but_one);
    assert_eq!(service.evicted, [0; 0]);

    service.judge.set_admin_disabled(|_| false);
    service.run(1, all_but_one);
    assert_eq!(service.evicted.first(), Some(&DEAD));
}
