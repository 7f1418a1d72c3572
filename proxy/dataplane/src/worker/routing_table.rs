//! A worker's view of the plan: its services, and what the worker knows of each backend.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use hawser_net::egress::DialTarget;
use hawser_net::{Address, Eligibility};
use slab::Slab;

use crate::balance::{Selection, next_route};
use crate::counters::{ResetCause, ServiceCounters};
use crate::message_queue::MessageQueue;
use crate::plan::{Backend, Mode, Plan, Route, ServicePlan};
use crate::report::{FailedDial, Report, Symptom};

/// The least time between two reports of the same symptom of the same backend, so that a storm of
/// resets or failed dials does not fill the queue.
const SYMPTOM_INTERVAL: Duration = Duration::from_millis(100);

/// Identifies a backend within one worker. It stays valid while the backend is in the plan, and
/// from [`RoutingTable::acquire`] to [`RoutingTable::release`].
#[derive(Clone, Copy)]
pub(super) struct BackendId(u32);

impl BackendId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

pub(super) struct RoutingTable<'a> {
    plan: Arc<Plan>,
    /// One entry for each of the plan's services, in the same order.
    services: Vec<ServiceState>,
    backends: Slab<BackendState>,
    is_pause_requested: bool,
    worker_index: usize,
    worker_count: usize,
    reports: &'a MessageQueue<Report>,
}

struct ServiceState {
    /// One entry for each of the service's routes, in the same order.
    backends: Vec<BackendId>,
    rotation: usize,
}

/// A backend that has left the plan keeps its state for as long as it has users.
struct BackendState {
    service: u32,
    route: Route,
    /// This is `None` for a backend that is known only from a migrated connection.
    counters: Option<Arc<[CachePadded<ServiceCounters>]>>,
    /// The number of sessions and dial attempts.
    users: u32,
    reported_at: [Option<Instant>; Symptom::COUNT],
}

/// What a new plan means for the rest of the worker.
pub(super) struct PlanChange {
    /// Whether any backend has been evicted since the previous plan.
    pub(super) has_evictions: bool,
}

impl<'a> RoutingTable<'a> {
    pub(super) fn new(
        worker_index: usize,
        worker_count: usize,
        reports: &'a MessageQueue<Report>,
    ) -> Self {
        Self {
            plan: Arc::default(),
            services: Vec::new(),
            backends: Slab::new(),
            is_pause_requested: false,
            worker_index,
            worker_count,
            reports,
        }
    }

    pub(super) fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Makes `plan` the current plan. Returns `None` if it already was.
    ///
    /// `clients_served` seeds the rotation among equal backends, so that neither every worker nor
    /// every new plan starts with the same backend.
    pub(super) fn apply(&mut self, plan: &Arc<Plan>, clients_served: u64) -> Option<PlanChange> {
        if Arc::ptr_eq(plan, &self.plan) {
            return None;
        }
        if matches!(plan.mode, Mode::Pause(_)) && plan.mode != self.plan.mode {
            self.is_pause_requested = true;
        }
        self.plan = Arc::clone(plan);
        // These values remain only for the backends that have left the plan.
        for (_, backend) in &mut self.backends {
            backend.route.eligibility = Eligibility::Excluded;
            backend.route.reachable_since = None;
        }

        let mut change = PlanChange { has_evictions: false };
        let rotation = self.worker_index + clients_served as usize;
        self.services.clear();
        for service in &plan.services {
            let mut backends = Vec::with_capacity(service.routes.len());
            for route in &service.routes {
                backends.push(self.apply_route(service, route, &mut change));
            }
            self.services.push(ServiceState { backends, rotation });
        }

        let is_planned = |index: usize| {
            self.services.iter().flat_map(|service| &service.backends).any(|id| id.index() == index)
        };
        self.backends.retain(|index, backend| backend.users > 0 || is_planned(index));
        Some(change)
    }

    /// Returns whether a plan has begun a new `Mode::Pause` since the last call.
    pub(super) fn take_pause_request(&mut self) -> bool {
        std::mem::take(&mut self.is_pause_requested)
    }

    /// Returns `None` if the service is not in the plan.
    pub(super) fn service(&self, id: u32) -> Option<&ServicePlan> {
        self.plan.services.iter().find(|service| service.id == id)
    }

    /// Returns this worker's counters for a service, or `None` if it is not in the plan.
    pub(super) fn service_counters(&self, id: u32) -> Option<&ServiceCounters> {
        Some(&self.service(id)?.counters[self.worker_index])
    }

    /// Chooses the next backend for a dial, other than those that it is trying or has tried.
    pub(super) fn choose_backend(
        &mut self,
        service: u32,
        in_progress: impl Iterator<Item = BackendId> + Clone,
        failures: &[FailedDial],
    ) -> Option<BackendId> {
        let position = self.plan.services.iter().position(|planned| planned.id == service)?;
        let planned = &self.plan.services[position];
        let state = &mut self.services[position];

        let in_progress = in_progress.map(|id| &self.backends[id.index()].route);
        let is_usable = |route: &Route| route.eligibility == Eligibility::Usable;
        let selection = Selection {
            least_connections: planned.least_connections,
            has_usable_attempt: in_progress.clone().any(is_usable),
            rotation: state.rotation,
        };
        let is_untried = |route: &Route| {
            let address = route.backend.address;
            !in_progress.clone().any(|other| other.backend.address == address)
                && !failures.iter().any(|failure| failure.backend == address)
        };
        let chosen = next_route(&planned.routes, selection, is_untried)?;
        state.rotation = state.rotation.wrapping_add(1);
        Some(state.backends[chosen])
    }

    /// Finds the backend of a migrated connection. The backend, or its whole service, may be gone
    /// from the new configuration. It then gets an entry that is never dialled, so that the
    /// connection is still relayed to its end.
    pub(super) fn find_or_add(
        &mut self,
        service: u32,
        address: Address,
        now: Instant,
    ) -> BackendId {
        for (index, backend) in &self.backends {
            if backend.service == service && backend.route.backend.address == address {
                return BackendId(index as u32);
            }
        }
        let route = Route {
            backend: Arc::new(Backend::new(address, self.worker_count, now)),
            target: DialTarget { dial: None, proxy: None },
            rank: u8::MAX,
            eligibility: Eligibility::Excluded,
            evictions: 0,
            round_trip: Duration::ZERO,
            reachable_since: None,
        };
        self.add(service, route, None)
    }

    /// Returns every backend, including those that have left the plan and still have users.
    pub(super) fn backends(&self) -> impl Iterator<Item = (BackendId, &Route)> {
        self.backends.iter().map(|(index, backend)| (BackendId(index as u32), &backend.route))
    }

    pub(super) fn route(&self, id: BackendId) -> &Route {
        &self.backends[id.index()].route
    }

    pub(super) fn service_of(&self, id: BackendId) -> u32 {
        self.backends[id.index()].service
    }

    /// Counts a new dial attempt or session against the backend.
    pub(super) fn acquire(&mut self, id: BackendId) {
        let backend = &mut self.backends[id.index()];
        backend.users += 1;
        backend.route.backend.note_opened();
    }

    /// Undoes one `acquire`.
    pub(super) fn release(&mut self, id: BackendId) {
        let backend = &mut self.backends[id.index()];
        backend.users -= 1;
        backend.route.backend.note_closed();
    }

    pub(super) fn note_received(&self, id: BackendId, now: Instant) {
        self.route(id).backend.note_received(self.worker_index, now);
    }

    pub(super) fn count_reset(&self, id: BackendId, cause: ResetCause) {
        if let Some(counters) = &self.backends[id.index()].counters {
            counters[self.worker_index].count_reset(cause);
        }
    }

    /// Reports a symptom, unless the same one was reported within `SYMPTOM_INTERVAL`.
    pub(super) fn report_symptom(&mut self, id: BackendId, symptom: Symptom, now: Instant) {
        let backend = &mut self.backends[id.index()];
        let reported_at = &mut backend.reported_at[symptom as usize];
        if reported_at.is_some_and(|at| now < at + SYMPTOM_INTERVAL) {
            return;
        }
        *reported_at = Some(now);
        let _ = self.reports.try_send(Report::Symptom {
            service: backend.service,
            backend: backend.route.backend.address,
            symptom,
        });
    }

    /// Updates the state of a route's backend, or adds it if the backend is new.
    fn apply_route(
        &mut self,
        service: &ServicePlan,
        route: &Route,
        change: &mut PlanChange,
    ) -> BackendId {
        for (index, backend) in &mut self.backends {
            if Arc::ptr_eq(&backend.route.backend, &route.backend) {
                change.has_evictions |= backend.route.evictions != route.evictions;
                backend.route = route.clone();
                return BackendId(index as u32);
            }
        }
        self.add(service.id, route.clone(), Some(Arc::clone(&service.counters)))
    }

    fn add(
        &mut self,
        service: u32,
        route: Route,
        counters: Option<Arc<[CachePadded<ServiceCounters>]>>,
    ) -> BackendId {
        let reported_at = [None; Symptom::COUNT];
        let backend = BackendState { service, route, counters, users: 0, reported_at };
        BackendId(self.backends.insert(backend) as u32)
    }
}
