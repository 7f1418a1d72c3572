//! A worker's view of the plan: its services, and what the worker knows of each backend.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use hawser_net::egress::DialTarget;
use hawser_net::{Address, Eligibility};
use slab::Slab;

use crate::choice::{Load, RouteIndex, Selection, next_route};
use crate::counters::{BackendCounters, ResetCause, ServiceCounters};
use crate::plan::{Backend, BalanceMode, Mode, Plan, Route, ServicePlan};
use crate::report::{FailedDial, Report, Symptom};
use crate::report_queue::ReportQueue;

/// The least time between two reports of the same symptom of the same backend, so that a storm of
/// resets or failed dials does not fill the queue.
const SYMPTOM_INTERVAL: Duration = Duration::from_millis(100);

/// Identifies a backend within one worker. It stays valid while the backend is in the plan, and
/// from [`RoutingTable::acquire`] to [`RoutingTable::release`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct BackendId(u32);

impl BackendId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

pub(super) struct RoutingTable<'a> {
    plan: Arc<Plan>,
    /// The plan's services, by their ids.
    services: BTreeMap<u32, ServiceState>,
    backends: Slab<BackendState>,
    /// The newest entry in `backends` for each service and address.
    by_address: HashMap<(u32, Address), BackendId>,
    /// The backends that are not in the plan, and are kept for their users.
    unplanned: Vec<BackendId>,
    is_pause_requested: bool,
    worker_index: usize,
    worker_count: usize,
    reports: &'a ReportQueue,
}

struct ServiceState {
    plan: Arc<ServicePlan>,
    /// One entry for each of the service's routes, in the same order.
    backends: Vec<BackendId>,
    index: RouteIndex,
    /// The load of the backend that this worker chose last.
    last_load: Load,
}

/// When a dial may go to a backup.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BackupUse {
    /// In the order of rank, but not while an attempt to a better primary is in progress.
    AfterPrimaries,
    /// In the order of rank.
    InOrder,
    /// Before any primary.
    First,
}

/// A backend that has left the plan keeps its state for as long as it has users.
struct BackendState {
    service: u32,
    route: Route,
    /// This is `None` for a backend that is known only from a migrated connection.
    counters: Option<Arc<[CachePadded<ServiceCounters>]>>,
    /// The number of sessions and dial attempts.
    users: u32,
    is_planned: bool,
    reported_at: [Option<Instant>; Symptom::COUNT],
}

/// What a new plan means for the rest of the worker.
#[derive(Default)]
pub(super) struct PlanChange {
    /// The backends that have been evicted since the previous plan.
    pub(super) evicted: Vec<BackendId>,
    /// The ids of the services that were added, changed or removed.
    pub(super) services: Vec<u32>,
}

impl<'a> RoutingTable<'a> {
    pub(super) fn new(worker_index: usize, worker_count: usize, reports: &'a ReportQueue) -> Self {
        Self {
            plan: Arc::default(),
            services: BTreeMap::new(),
            backends: Slab::new(),
            by_address: HashMap::new(),
            unplanned: Vec::new(),
            is_pause_requested: false,
            worker_index,
            worker_count,
            reports,
        }
    }

    pub(super) fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Makes `plan` the current plan. Returns `None` if it already was. It visits the backends of
    /// only those services that have changed.
    pub(super) fn apply(&mut self, plan: &Arc<Plan>) -> Option<PlanChange> {
        if Arc::ptr_eq(plan, &self.plan) {
            return None;
        }
        if matches!(plan.mode, Mode::Pause(_)) && plan.mode != self.plan.mode {
            self.is_pause_requested = true;
        }
        self.plan = Arc::clone(plan);

        let mut change = PlanChange::default();
        let mut previous = std::mem::take(&mut self.services);
        for service in &plan.services {
            let state = match previous.remove(&service.id) {
                Some(state) if Arc::ptr_eq(&state.plan, service) => state,
                outdated => {
                    let backends = self.apply_service(service, outdated, &mut change);
                    ServiceState {
                        plan: Arc::clone(service),
                        backends,
                        index: RouteIndex::new(service.balance, &service.routes),
                        last_load: Load::default(),
                    }
                }
            };
            self.services.insert(service.id, state);
        }
        for (id, removed) in previous {
            change.services.push(id);
            self.take_out_of_plan(removed);
        }
        self.forget_unused_backends();
        Some(change)
    }

    /// Returns whether a plan has begun a new `Mode::Pause` since the last call.
    pub(super) fn take_pause_request(&mut self) -> bool {
        std::mem::take(&mut self.is_pause_requested)
    }

    /// Returns `None` if the service is not in the plan.
    pub(super) fn service(&self, id: u32) -> Option<&ServicePlan> {
        Some(&self.services.get(&id)?.plan)
    }

    /// Returns this worker's counters for a service, or `None` if it is not in the plan.
    pub(super) fn service_counters(&self, id: u32) -> Option<&ServiceCounters> {
        Some(&self.service(id)?.counters[self.worker_index])
    }

    /// Returns whether a service has a backup that may be dialled.
    pub(super) fn has_backup(&self, service: u32) -> bool {
        self.services.get(&service).is_some_and(|state| state.index.has_backup())
    }

    /// Chooses the next backend for a dial, other than those that it is trying or has tried.
    pub(super) fn choose_backend(
        &mut self,
        service: u32,
        in_progress: impl Iterator<Item = BackendId> + Clone,
        failures: &[FailedDial],
        backup_use: BackupUse,
    ) -> Option<BackendId> {
        let state = self.services.get_mut(&service)?;
        let planned = &state.plan;

        let in_progress = in_progress.map(|id| &self.backends[id.index()].route);
        let is_usable = |route: &Route| route.eligibility == Eligibility::Usable;
        let mut selection = Selection {
            has_usable_attempt: in_progress.clone().any(is_usable),
            awaited_primary: None,
            turn: match planned.balance {
                BalanceMode::Affinity => 0,
                BalanceMode::RoundRobin => planned.turn.fetch_add(1, Relaxed),
                BalanceMode::LeastConnections => planned.turn.load(Relaxed),
            },
            last_load: state.last_load,
        };
        if backup_use == BackupUse::AfterPrimaries {
            let is_awaited =
                |route: &&Route| !route.is_backup && route.eligibility != Eligibility::Excluded;
            selection.awaited_primary =
                in_progress.clone().filter(is_awaited).map(|route| route.rank).min();
        }
        let is_untried = |route: &Route| {
            let address = route.backend.address;
            !in_progress.clone().any(|other| other.backend.address == address)
                && !failures.iter().any(|failure| failure.backend == address)
        };
        let choose = |only_backups: bool| {
            let is_wanted = |route: &Route| {
                (!only_backups || (route.is_backup && is_usable(route))) && is_untried(route)
            };
            next_route(&planned.routes, &state.index, selection, is_wanted)
        };
        let is_backup_first = backup_use == BackupUse::First && state.index.has_backup();
        let backup = if is_backup_first { choose(true) } else { None };
        let choice = backup.or_else(|| choose(false))?;
        if planned.balance == BalanceMode::LeastConnections {
            planned.turn.fetch_max(choice.turn + 1, Relaxed);
            state.last_load = choice.load;
        }
        Some(state.backends[choice.route])
    }

    pub(super) fn find(&self, service: u32, address: Address) -> Option<BackendId> {
        self.by_address.get(&(service, address)).copied()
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
        if let Some(&id) = self.by_address.get(&(service, address)) {
            return id;
        }
        let backend = Arc::new(Backend::new(address, self.worker_count, now));
        let route = Route {
            rank: u32::MAX,
            eligibility: Eligibility::Excluded,
            ..Route::new(backend, DialTarget { dial: None, proxy: None })
        };
        let id = self.add(service, route, None);
        self.unplanned.push(id);
        id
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

    pub(super) fn backend_counters(&self, id: BackendId) -> &BackendCounters {
        self.route(id).backend.counters(self.worker_index)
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
        self.reports.send(Report::Symptom {
            service: backend.service,
            backend: backend.route.backend.address,
            symptom,
        });
    }

    /// Returns the backend of each of the service's routes.
    fn apply_service(
        &mut self,
        service: &ServicePlan,
        outdated: Option<ServiceState>,
        change: &mut PlanChange,
    ) -> Vec<BackendId> {
        change.services.push(service.id);
        if let Some(outdated) = outdated {
            self.take_out_of_plan(outdated);
        }
        service.routes.iter().map(|route| self.apply_route(service, route, change)).collect()
    }

    /// `apply_route` undoes this for each backend that the new plan still has.
    fn take_out_of_plan(&mut self, service: ServiceState) {
        for &id in &service.backends {
            let backend = &mut self.backends[id.index()];
            backend.is_planned = false;
            backend.route.eligibility = Eligibility::Excluded;
            backend.route.reachable_since = None;
        }
        self.unplanned.extend(service.backends);
    }

    /// Updates the state of a route's backend, or adds it if the backend is new.
    fn apply_route(
        &mut self,
        service: &ServicePlan,
        route: &Route,
        change: &mut PlanChange,
    ) -> BackendId {
        let id = match self.by_address.get(&(service.id, route.backend.address)) {
            Some(&id) if Arc::ptr_eq(&self.route(id).backend, &route.backend) => id,
            _ => self.add(service.id, route.clone(), Some(Arc::clone(&service.counters))),
        };
        let backend = &mut self.backends[id.index()];
        if backend.route.evictions != route.evictions {
            change.evicted.push(id);
        }
        backend.route = route.clone();
        backend.is_planned = true;
        id
    }

    fn forget_unused_backends(&mut self) {
        for id in std::mem::take(&mut self.unplanned) {
            let Some(backend) = self.backends.get(id.index()) else { continue };
            if backend.is_planned {
                continue;
            }
            if backend.users > 0 {
                self.unplanned.push(id);
                continue;
            }
            let key = (backend.service, backend.route.backend.address);
            if self.by_address.get(&key) == Some(&id) {
                self.by_address.remove(&key);
            }
            self.backends.remove(id.index());
        }
    }

    fn add(
        &mut self,
        service: u32,
        route: Route,
        counters: Option<Arc<[CachePadded<ServiceCounters>]>>,
    ) -> BackendId {
        let key = (service, route.backend.address);
        let reported_at = [None; Symptom::COUNT];
        let backend =
            BackendState { service, route, counters, users: 0, is_planned: false, reported_at };
        let id = BackendId(self.backends.insert(backend) as u32);
        self.by_address.insert(key, id);
        id
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;

    fn service(id: u32, backends: u16) -> Arc<ServicePlan> {
        let route = |port| {
            let address = SocketAddr::from(([127, 0, 0, 1], port)).into();
            let backend = Arc::new(Backend::new(address, 1, Instant::now()));
            Route::new(backend, DialTarget { dial: None, proxy: None })
        };
        Arc::new(ServicePlan {
            id,
            listeners: Vec::new(),
            balance: BalanceMode::Affinity,
            turn: Arc::default(),
            settling: false,
            counters: Arc::new([Default::default()]),
            routes: (1..=backends).map(route).collect(),
            connections: Default::default(),
        })
    }

    #[test]
    fn a_change_to_one_backend_visits_only_its_service() {
        let reports = ReportQueue::new().unwrap();
        let mut table = RoutingTable::new(0, 1, &reports);
        let services = (0..64).map(|id| service(id, 256)).collect();
        let mut plan = Plan { services, mode: Mode::Serve };
        assert_eq!(table.apply(&Arc::new(plan.clone())).unwrap().services.len(), 64);

        Arc::make_mut(&mut plan.services[7]).routes[3].evictions += 1;
        let change = table.apply(&Arc::new(plan)).unwrap();

        assert_eq!(change.services, [7]);
        assert!(change.evicted == [table.services[&7].backends[3]]);
        assert_eq!((table.backends.len(), table.unplanned.len()), (64 * 256, 0));
    }

    #[test]
    fn a_backend_that_has_left_the_plan_is_kept_only_while_it_has_users() {
        let reports = ReportQueue::new().unwrap();
        let mut table = RoutingTable::new(0, 1, &reports);
        let plan_of = |services| Arc::new(Plan { services, mode: Mode::Serve });
        table.apply(&plan_of(vec![service(0, 3)]));
        let used = table.services[&0].backends[0];
        table.acquire(used);

        // These are other backends at the same addresses.
        table.apply(&plan_of(vec![service(0, 3)]));
        assert_eq!(table.route(used).eligibility, Eligibility::Excluded);
        assert_eq!(table.backends.len(), 4);

        table.release(used);
        table.apply(&plan_of(Vec::new()));
        assert_eq!((table.backends.len(), table.by_address.len()), (0, 0));
    }
}
