//! Runs a planner against a service whose clients reconnect at once.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::*;

const WINDOW: u64 = 600;
const STEADY: u64 = 30;

struct Service {
    planner: Planner,
    placement: Placement,
    backends: Vec<Candidate>,
    start: Instant,
    now: Instant,
    is_quiet: bool,
    /// Clients return to the backend that they were taken from.
    is_sticky: bool,
    /// The second in which each connection was moved.
    moves: Vec<u64>,
    pauses: Vec<Trouble>,
}

impl Service {
    #[allow(clippy::disallowed_methods)]
    fn new(goal: Goal, placement: Placement, connections: &[u32]) -> Self {
        let backend = |(&connections, port)| Candidate {
            address: SocketAddr::from(([10, 0, 0, 1], port)).into(),
            rank: 0,
            weight: 1,
            is_ready: true,
            is_suspect: false,
            is_usable: true,
            is_fallback: false,
            latency: Some(Duration::from_millis(10)),
            connections,
        };
        let start = Instant::now();
        Self {
            planner: Planner::new(goal, placement),
            placement,
            backends: connections.iter().zip(1..).map(backend).collect(),
            start,
            now: start,
            is_quiet: true,
            is_sticky: false,
            moves: Vec::new(),
            pauses: Vec::new(),
        }
    }

    fn rebalancing(placement: Placement, connections: &[u32]) -> Self {
        Self::new(Goal::RebalanceOver(Duration::from_secs(WINDOW)), placement, connections)
    }

    fn run(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while self.now < end {
            match self.planner.step(self.now, &self.backends, 0.5) {
                Decision::Wait => {}
                Decision::Pause(trouble) => self.pauses.push(trouble),
                Decision::Move(round) => self.carry_out(&round),
            }
            self.now += ROUND_INTERVAL;
        }
    }

    fn carry_out(&mut self, round: &Round) {
        assert!(round.allowance.due <= RESETS_PER_ROUND_MAX);
        let mut left = if self.is_quiet { round.allowance.due } else { round.allowance.overdue };
        for &(source, excess) in &round.sources {
            for _ in 0..excess.min(left) {
                left -= 1;
                self.planner.on_moved(self.now, 1);
                self.moves.push((self.now - self.start).as_secs());
                if !self.is_sticky {
                    self.backends.iter_mut().find(|b| b.address == source).unwrap().connections -=
                        1;
                    self.connect();
                }
            }
        }
    }

    fn connect(&mut self) {
        let targets = placement::targets(&self.backends, self.placement).len();
        let load = |backend: &&mut Candidate| backend.connections * 1000 / backend.weight;
        self.backends[..targets].iter_mut().min_by_key(load).unwrap().connections += 1;
    }

    fn connections(&self) -> Vec<u32> {
        self.backends.iter().map(|backend| backend.connections).collect()
    }
}

#[test]
fn a_connection_is_quiet_only_with_no_request_outstanding() {
    let activity = |millis, is_answered| Activity {
        idle_for: Duration::from_millis(millis),
        is_answered,
        has_queued_bytes: false,
    };
    assert!(activity(250, true).is_quiet());
    assert!(!activity(10, true).is_quiet(), "an answer is still being sent");
    assert!(!activity(3_000, false).is_quiet(), "a slow request");
    assert!(activity(5_000, false).is_quiet(), "the client acknowledged an answer long ago");
    assert!(!Activity { has_queued_bytes: true, ..activity(9_000, true) }.is_quiet());
}

#[test]
fn a_lone_connection_moves_at_the_random_time_or_a_minute_later_if_it_never_pauses() {
    for (is_quiet, wait) in [(true, 0), (false, 60)] {
        let mut service = Service { is_quiet, ..Service::rebalancing(Placement::First, &[0, 1]) };
        service.run(3 * WINDOW);
        assert_eq!(service.moves, [STEADY + WINDOW / 2 + wait]);
    }
}

#[test]
fn many_connections_move_at_an_even_rate() {
    let mut service = Service::rebalancing(Placement::First, &[0, 40_000, 20_000]);
    service.run(STEADY);
    for minute in 1..=10 {
        service.run(60);
        assert!(service.moves.len().abs_diff(6_000 * minute) <= 25, "{}", service.moves.len());
    }
    service.run(1);
    assert_eq!(service.connections(), [60_000, 0, 0]);
}

#[test]
fn the_limit_on_the_rate_outlasts_a_short_window() {
    let goal = Goal::RebalanceOver(Duration::from_secs(1));
    let mut service = Service::new(goal, Placement::First, &[0, 51_200]);
    service.run(120);
    assert_eq!((service.moves.len(), service.moves.last()), (51_200, Some(&55)));
}

#[test]
fn any_sign_of_trouble_pauses_the_moves_and_no_burst_follows() {
    let faults: [fn(&mut Service); 5] = [
        |service| service.backends[0].latency = Some(Duration::from_millis(80)),
        |service| service.backends[0].is_ready = false,
        |service| service.backends[2].is_ready = false,
        |service| service.backends.truncate(2),
        |service| service.backends[0].is_fallback = true,
    ];
    for fault in faults {
        let mut service = Service::rebalancing(Placement::First, &[0, 600, 0]);
        service.run(STEADY + 100);
        let healthy = service.backends.clone();
        fault(&mut service);
        service.run(300);
        assert_eq!((service.moves.len(), service.pauses.len()), (100, 1));
        service.backends = healthy;
        service.run(10);
        assert!(service.moves.len() <= 111, "{} after {:?}", service.moves.len(), service.pauses);
        service.run(STEADY + 500);
        assert_eq!(service.connections(), [600, 0, 0]);
    }
}

#[test]
fn a_target_whose_dials_fail_gets_nothing() {
    let mut service = Service::rebalancing(Placement::First, &[0, 100]);
    for _ in 0..100 {
        service.run(STEADY - 1);
        service.planner.on_dial_trouble(service.backends[0].address);
    }
    assert_eq!(service.moves, [0; 0]);
}

#[test]
fn a_lost_backend_is_waited_for_but_not_for_ever() {
    let mut service = Service::rebalancing(Placement::First, &[0, 1, 0]);
    service.run(1);
    service.backends.truncate(2);
    service.run(3 * WINDOW);
    assert_eq!(service.moves, [1 + WINDOW + WINDOW / 2]);
}

#[test]
fn another_backend_that_is_often_late_or_keeps_failing_does_not_stop_the_moves() {
    for is_suspect in [true, false] {
        let mut service = Service::rebalancing(Placement::First, &[0, 1, 0]);
        for _ in 0..100 {
            service.run(STEADY - 10);
            let healthy = service.backends[2];
            service.backends[2] =
                Candidate { is_ready: false, is_usable: false, is_suspect, ..healthy };
            let moves = service.moves.len();
            service.run(1);
            assert!(!is_suspect || service.moves.len() == moves);
            service.backends[2] = healthy;
        }
        assert_eq!(service.connections(), [1, 0, 0], "suspect: {is_suspect}");
    }
}

#[test]
fn short_connections_do_not_cause_long_ones_to_be_moved() {
    let mut service = Service::rebalancing(Placement::LeastConnections, &[10, 10, 10]);
    for burst in 0..1000 {
        service.backends[burst % 3].connections += 8;
        service.run(2);
        service.backends[burst % 3].connections -= 8;
    }
    assert_eq!(service.moves, [0; 0]);
}

#[test]
fn clients_that_return_to_the_same_place_are_left_alone_for_a_while() {
    let goal = Goal::RebalanceOver(Duration::from_secs(2));
    let mut service = Service { is_sticky: true, ..Service::new(goal, Placement::First, &[0, 1]) };
    service.run(600);
    assert_eq!(service.moves, [6, 307]);
}

#[test]
fn least_connections_moves_only_the_excess_over_each_share() {
    for (before, weight, after) in [
        ([200, 100, 0], 1, [100, 100, 100]),
        ([104, 100, 96], 1, [104, 100, 96]),
        ([100, 100, 100], 4, [50, 50, 200]),
        ([1, 1, 0], 1, [1, 1, 0]),
    ] {
        let mut service = Service::rebalancing(Placement::LeastConnections, &before);
        service.backends[2].weight = weight;
        service.run(4 * WINDOW);
        assert_eq!(service.connections(), after);
        assert_eq!(service.moves.len() as u32, after[2] - before[2]);
    }
}

#[test]
fn round_robin_only_leaves_a_worse_rank() {
    let mut service = Service::rebalancing(Placement::RoundRobin, &[90, 0, 10]);
    service.backends[2].rank = 1;
    service.run(4 * WINDOW);
    assert_eq!((service.moves.len(), service.backends[2].connections), (10, 0));
}

#[test]
fn a_drained_backend_keeps_its_connections() {
    for placement in [Placement::First, Placement::LeastConnections, Placement::RoundRobin] {
        let mut service = Service::rebalancing(placement, &[0, 10]);
        service.backends[1].is_usable = false;
        service.run(2 * WINDOW);
        assert_eq!(service.moves, [0; 0]);
    }
}

#[test]
fn a_fallback_is_left_even_while_another_server_fails() {
    let mut service = Service::new(Goal::LeaveFallbacks, Placement::First, &[0, 5, 2]);
    service.backends[2].is_fallback = true;
    service.run(10);
    service.backends[1].is_ready = false;
    service.run(50);
    assert_eq!((service.connections(), service.moves), (vec![2, 5, 0], vec![37, 37]));
}
