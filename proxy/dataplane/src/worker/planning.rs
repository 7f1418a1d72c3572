//! Brings a worker in line with the newest plan.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::Worker;
use crate::counters::ServiceCounters;
use crate::driver::Driver;
use crate::plan::{Eligibility, Mode, Report, Route, Symptom};
use crate::table::List;

/// A storm of resets or failed dials makes one report.
const SYMPTOM_INTERVAL: Duration = Duration::from_millis(100);

/// Beside each of the plan's services.
pub(super) struct Service {
    /// The lane of each route.
    pub(super) lanes: Vec<usize>,
    pub(super) turn: usize,
}

/// One backend as this worker knows it. It outlives its route while it has users.
pub(super) struct Lane {
    pub(super) service: u32,
    pub(super) route: Route,
    pub(super) sessions: List,
    pub(super) counters: Option<Arc<[CachePadded<ServiceCounters>]>>,
    /// Sessions and dial attempts.
    users: u32,
    reported_at: [Option<Instant>; Symptom::Unanswered as usize + 1],
}

impl Lane {
    pub(super) fn enter(&mut self) {
        self.users += 1;
        self.route.backend.note_opened();
    }

    pub(super) fn leave(&mut self) {
        self.users -= 1;
        self.route.backend.note_closed();
    }
}

impl<D: Driver> Worker<'_, D> {
    pub(super) fn follow_plan(&mut self) {
        let plan = self.shared.plan.load();
        if Arc::ptr_eq(&plan, &self.plan) {
            return;
        }
        self.pausing |= matches!(plan.mode, Mode::Pause(_)) && plan.mode != self.plan.mode;
        self.plan = Arc::clone(&plan);
        for (_, lane) in &mut self.lanes {
            (lane.route.eligibility, lane.route.reachable_since) = (Eligibility::Excluded, None);
        }
        let turn = self.index + self.desk.counters.connections.get() as usize;
        self.services.clear();
        for service in &plan.services {
            let lanes = service
                .routes
                .iter()
                .map(|route| self.lane_for(service.id, route, Some(&service.counters)))
                .collect();
            self.services.push(Service { lanes, turn });
        }
        let services = &self.services;
        let is_planned = |index| services.iter().any(|service| service.lanes.contains(&index));
        self.lanes.retain(|index, lane| lane.users > 0 || is_planned(index));

        self.update_listeners();
        self.reconsider_dials();
    }

    pub(super) fn lane_for(
        &mut self,
        service: u32,
        route: &Route,
        counters: Option<&Arc<[CachePadded<ServiceCounters>]>>,
    ) -> usize {
        let mut lanes = self.lanes.iter_mut();
        match lanes.find(|(_, lane)| Arc::ptr_eq(&lane.route.backend, &route.backend)) {
            Some((index, lane)) => {
                self.evicting |= lane.route.evictions != route.evictions;
                lane.route = route.clone();
                index
            }
            None => self.lanes.insert(Lane {
                service,
                route: route.clone(),
                sessions: List::default(),
                counters: counters.cloned(),
                users: 0,
                reported_at: Default::default(),
            }),
        }
    }

    pub(super) fn report_symptom(&mut self, lane: usize, symptom: Symptom) {
        let lane = &mut self.lanes[lane];
        let reported_at = &mut lane.reported_at[symptom as usize];
        if reported_at.is_none_or(|at| self.now >= at + SYMPTOM_INTERVAL) {
            *reported_at = Some(self.now);
            let (service, backend) = (lane.service, lane.route.backend.address);
            self.report(Report::Symptom { service, backend, symptom });
        }
    }
}
