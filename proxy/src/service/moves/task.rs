//! Gives the planners a service's backends, and passes their rounds on to the workers.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hawser_dataplane::{Mode, MoveRequest, ResetCause};
use hawser_health::Monitor;
use hawser_health::judge::State;
use hawser_net::moves::{Candidate, Decision, Goal, Pace, Placement, Planner, ROUND_INTERVAL};
use hawser_net::{Address, Eligibility};
use tokio::time::timeout;

use super::log::MoveLog;
use crate::config::Balance;
use crate::service::move_state::{MoveReason, MoveState};
use crate::service::table::{Service, ServiceId, ServiceTable};

const STEP_INTERVAL: Duration = Duration::from_secs(1);
/// The planned move from a fallback gets this much time to finish before the fallback is evicted.
const FALLBACK_EVICTION_MARGIN: Duration = Duration::from_secs(2);

pub(in crate::service) struct MoveTask {
    table: Rc<ServiceTable>,
    /// This node's place in the window for leaving a fallback, from 0 to 1.
    fallback_random: f64,
    jobs: Vec<Job>,
}

/// The moves for one goal.
struct Job {
    reason: MoveReason,
    planner: Planner,
    log: MoveLog,
    /// The last round, until its result has been read, and its target.
    round: Option<(Arc<MoveRequest>, Option<Address>)>,
    /// The fallbacks from which this job has moved connections.
    left_fallbacks: BTreeSet<Address>,
}

impl MoveTask {
    /// A fallback may hide a failed server, so trouble must not hold its connections for good. The
    /// monitor is told to evict it once the planned move should have ended.
    pub(in crate::service) fn new(table: Rc<ServiceTable>, monitor: &mut Monitor) -> Self {
        let fallback_random = fastrand::f64();
        let Pace { steady_for, window, quiet_wait } = Pace::LEAVE_FALLBACK;
        let planned_end = steady_for + window.mul_f64(fallback_random) + quiet_wait;
        monitor.set_fallback_timeout(planned_end + FALLBACK_EVICTION_MARGIN);
        Self { table, fallback_random, jobs: Vec::new() }
    }

    /// Runs until it is dropped, or until the service is removed.
    pub(in crate::service) async fn run(mut self, id: ServiceId) {
        let state = self.table.services().get(&id).map(|service| Rc::clone(&service.moves));
        let Some(state) = state else { return };
        loop {
            match self.step(id, Instant::now()) {
                Some(wait) => drop(timeout(wait, state.has_changed.notified()).await),
                None => state.has_changed.notified().await,
            }
        }
    }

    /// Returns the longest wait before the next step, or `None` if only a change calls for one.
    fn step(&mut self, id: ServiceId, now: Instant) -> Option<Duration> {
        let table = Rc::clone(&self.table);
        let services = table.services();
        let service = services.get(&id)?;
        let state = &service.moves;
        state.requests.borrow_mut().clear();
        for job in &mut self.jobs {
            job.finish_round(now, state);
        }

        let mut goals = goals(service);
        let has_goals = !goals.is_empty();
        if *table.mode().borrow() != Mode::Serve || !gets_new_connections(service) {
            goals.clear();
        }
        self.update_jobs(service, &goals);
        state.is_planning.set(!self.jobs.is_empty());
        if self.jobs.is_empty() {
            return has_goals.then_some(STEP_INTERVAL);
        }

        let backends = candidates(service);
        let troubled = state.troubled.take();
        let mut wait = STEP_INTERVAL;
        for job in &mut self.jobs {
            for &backend in &troubled {
                job.planner.on_dial_trouble(backend);
            }
            let is_fallback = job.reason == MoveReason::Fallback;
            let random = if is_fallback { self.fallback_random } else { fastrand::f64() };
            match job.planner.step(now, &backends, random) {
                Decision::Wait => {}
                Decision::Pause(trouble) => job.log.pause(trouble),
                Decision::Move(round) => {
                    // The metrics and the log count leaving a fallback as an eviction.
                    let cause = if is_fallback { ResetCause::Evicted } else { ResetCause::Moved };
                    let request = Arc::new(MoveRequest::new(id, &round, cause, now));
                    table.pool().request_moves(&request);
                    state.requests.borrow_mut().push(Arc::clone(&request));
                    job.round = Some((request, round.target));
                    wait = ROUND_INTERVAL;
                }
            }
        }
        Some(wait)
    }

    /// A job whose settings have changed starts again, with all of its waits.
    fn update_jobs(&mut self, service: &Service, goals: &[Goal]) {
        let placement = placement(service);
        self.jobs.retain(|job| goals.iter().any(|&goal| job.planner.is_for(goal, placement)));
        for &goal in goals {
            if !self.jobs.iter().any(|job| job.planner.is_for(goal, placement)) {
                self.jobs.push(Job::new(service.name(), goal, placement));
            }
        }
    }
}

impl Job {
    fn new(service: &str, goal: Goal, placement: Placement) -> Self {
        let reason = match goal {
            Goal::LeaveFallbacks => MoveReason::Fallback,
            Goal::RebalanceOver(_) => MoveReason::Rebalance,
        };
        let log = MoveLog::new(service.into(), goal);
        Self {
            reason,
            planner: Planner::new(goal, placement),
            log,
            round: None,
            left_fallbacks: BTreeSet::new(),
        }
    }

    fn finish_round(&mut self, now: Instant, state: &MoveState) {
        if let Some((request, target)) = self.round.take() {
            request.cancel();
            for (source, connections) in request.moved() {
                self.planner.on_moved(now, connections);
                self.log.add(source, target, connections);
                state.count(self.reason, connections.into());
                if self.reason == MoveReason::Fallback && self.left_fallbacks.insert(source) {
                    state.count_fallback_eviction(source);
                }
            }
        }
        self.log.flush_if_due(now);
    }
}

fn goals(service: &Service) -> Vec<Goal> {
    let mut goals = Vec::new();
    if service.retired || service.config.health.observe {
        return goals;
    }
    goals.extend(service.config.rebalance_over.map(Goal::RebalanceOver));
    // Most nodes have a fallback and no connection to it, so the task does not wake to look for one.
    // A fallback is used while the listed servers are not ready, and their return is a change.
    let fallbacks = service.moves.fallbacks.borrow();
    let mut routes = fallbacks.iter().filter_map(|&fallback| service.routes.backend(fallback));
    if routes.any(|backend| backend.connections() > 0) {
        goals.push(Goal::LeaveFallbacks);
    }
    goals
}

/// A client that is reset while the built-in balancer has the port would be lost to hawser.
fn gets_new_connections(service: &Service) -> bool {
    service.ports.iter().all(|port| !port.listeners.is_empty())
        && service.port_links.values().all(|link| link.report().gets_new_connections)
}

fn placement(service: &Service) -> Placement {
    match service.config.placement.balance {
        Balance::Affinity | Balance::Nearest => Placement::First,
        Balance::LeastConnections => Placement::LeastConnections,
        Balance::RoundRobin => Placement::RoundRobin,
    }
}

fn candidates(service: &Service) -> Vec<Candidate> {
    let fallbacks = service.moves.fallbacks.borrow();
    // A suspect primary stays ahead of the backups, and a client must not be moved to it.
    let first = service.routes.list.iter().find(|route| route.eligibility != Eligibility::Excluded);
    let has_target = first.is_some_and(|route| route.eligibility == Eligibility::Usable);
    let mut candidates = Vec::new();
    for route in &service.routes.list {
        let address = route.backend.address;
        let Some(standing) = service.routes.standing(address) else { continue };
        candidates.push(Candidate {
            address,
            rank: route.rank,
            weight: route.weight.into(),
            // A server whose supervisor is down is waited for like a lost one, since it will return.
            is_ready: standing.state == State::Ready && !standing.is_demoted(),
            is_suspect: standing.state == State::Suspect,
            is_usable: has_target && standing.eligibility() == Eligibility::Usable,
            is_fallback: fallbacks.contains(&address),
            // The round trip is zero until a heartbeat has been answered.
            latency: standing.reachable_since.map(|_| standing.round_trip),
            connections: route.backend.connections(),
        });
    }
    // A drained backend keeps its place among the routes.
    candidates.sort_by_key(|candidate| !candidate.is_usable);
    candidates
}
