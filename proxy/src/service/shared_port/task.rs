//! The loop of a shared port: look at the port, decide, act, and report.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hawser_health::Proof;
use hawser_net::text::plain;
use tokio::sync::watch;
use tokio::time::{sleep_until, timeout};

use super::membership::{Membership, PortOrigin, START_UP_TIME};
use super::reclaimer::Reclaimer;
use super::steering_check::{Steering, SteeringCheck};
use crate::failure::Failure;
use crate::listener::decision::{self, PortRole, SkipReason};
use crate::listener::steering::OUR_LISTENERS;
use crate::listener::{Canary, ListenError};
use crate::service::condition::Condition;
use crate::service::handle::ServiceHandle;
use crate::service::port_link::{PortLinkServer, PortProblem, PortReport, ReclaimRequest};

/// While hawser has the port and a backend is ready, the port is looked at only this often.
const CANARY_INTERVAL: Duration = Duration::from_secs(5);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A table of sockets that stays unreadable for this long is reported.
const TABLE_TIMEOUT: Duration = Duration::from_secs(30);

pub(in crate::service) struct SharedPort {
    address: SocketAddr,
    service: ServiceHandle,
    condition: watch::Receiver<Condition>,
    link: PortLinkServer,
    membership: Membership,
    steering: SteeringCheck,
    reclaimer: Reclaimer,
    /// `None` makes a canary due.
    steering_checked_at: Option<Instant>,
    /// Why the last count of the bypassing connections failed.
    count_error: Option<String>,
    table_unreadable_since: Option<Instant>,
}

impl SharedPort {
    /// Runs until it is aborted, or until an error that must end the process.
    pub(in crate::service) async fn run(
        address: SocketAddr,
        service: ServiceHandle,
        canary: Rc<Canary>,
        link: PortLinkServer,
        origin: PortOrigin,
    ) -> Result<(), ListenError> {
        let Some(mut condition) = service.condition() else { return Ok(()) };
        service.wait_until_serving().await;
        // The monitor publishes its first routes at once. Listeners that an upgrade passed on are
        // kept as they are until the first probes are answered too. A probe that is merely overdue
        // already gives `Unreachable`, and this process has no earlier proof to outlast that.
        let is_listening = !service.listeners_on(address).is_empty();
        let is_known = |condition: &Condition| {
            let is_pending =
                matches!(condition.proof.latest(), Proof::Unchecked | Proof::Unreachable(_));
            condition.has_routes && !(is_listening && is_pending)
        };
        let _ = timeout(START_UP_TIME, condition.wait_for(is_known)).await;
        let failures_so_far = condition.borrow().failures;
        let reclaimer = Reclaimer::new(address, service.clone(), failures_so_far).await;
        let port = Self {
            address,
            membership: Membership::new(address, service.clone(), origin),
            steering: SteeringCheck::new(address, service.clone(), canary),
            service,
            condition,
            link,
            reclaimer,
            steering_checked_at: None,
            count_error: None,
            table_unreadable_since: None,
        };
        port.run_loop().await
    }

    async fn run_loop(mut self) -> Result<(), ListenError> {
        let mut request: Option<ReclaimRequest> = None;
        loop {
            // The connections of a process that is handing them over would look like another's.
            self.service.wait_until_serving().await;
            if let Some(lock) = self.service.lock_on(self.address) {
                lock.drain();
            }
            let role_before = self.membership.role();
            self.membership.update(&mut self.condition, self.reclaimer.can_reset()).await?;
            let role = self.membership.role();
            if role != role_before {
                self.steering_checked_at = None;
                self.reclaimer.start_over();
                self.publish_report();
            }
            // Another listener may have come between the look at the port and our joining it.
            if role == PortRole::Standby && role_before == PortRole::Absent {
                continue;
            }

            match request.take() {
                None => self.check_and_reclaim().await,
                Some(reply) => {
                    let result = self.reclaim_now().await;
                    self.publish_report();
                    let _ = reply.send(result);
                }
            }
            self.publish_report();
            let wake_at = self.next_look(Instant::now());
            tokio::select! {
                () = sleep_until(wake_at.into()) => {}
                Ok(()) = self.condition.changed() => {}
                Some(reply) = self.link.requests.recv() => request = Some(reply),
            }
        }
    }

    async fn check_and_reclaim(&mut self) {
        let is_active = self.membership.role() == PortRole::Active;
        let is_canary_due =
            self.steering_checked_at.is_none_or(|at| at.elapsed() >= CANARY_INTERVAL);
        if is_active && is_canary_due {
            self.check_steering().await;
        }
        self.reclaimer.on_failures(Instant::now(), self.condition.borrow().failures);

        let now = Instant::now();
        if now < self.reclaimer.next_count(now, is_active) {
            return;
        }
        self.count_error = self.reclaimer.count().await.err().map(|error| plain(&error));
        if self.count_error.is_some() || !is_active {
            return;
        }
        let due = self.reclaimer.review(Instant::now(), self.obstacle_to_reclaim().is_none());
        if !due.is_empty() && self.confirm_reclaim().await.is_ok() {
            self.reclaimer.reset_due(due).await;
        }
    }

    /// Carries out `hawser reclaim`.
    async fn reclaim_now(&mut self) -> Result<usize, Failure> {
        if let Some(problem) = self.membership.problem() {
            return Err(problem.failure().clone());
        }
        self.reclaimer.count().await.map_err(Failure::cannot("read the table of sockets"))?;
        if self.reclaimer.bypassing() == 0 {
            return Ok(0);
        }
        self.confirm_reclaim().await?;
        Ok(self.reclaimer.reset_all().await?)
    }

    /// Checks at the last moment that a client that is reset would be served by hawser.
    async fn confirm_reclaim(&mut self) -> Result<(), Failure> {
        if let Some(obstacle) = self.obstacle_to_reclaim() {
            return Err(obstacle);
        }
        if !matches!(self.check_steering().await, Steering::Works | Steering::Repaired) {
            return Err(Failure::runtime("hawser cannot confirm that new connections reach it"));
        }
        // The canary takes time, in which a backend may have failed or an upgrade may have begun.
        match self.obstacle_to_reclaim() {
            Some(obstacle) => Err(obstacle),
            None => Ok(()),
        }
    }

    fn obstacle_to_reclaim(&self) -> Option<Failure> {
        let proof = &self.condition.borrow().proof;
        if !proof.is_ready() {
            return Some(decision::lack_of_proof(proof.latest()).into());
        }
        if self.membership.role() != PortRole::Active || !self.service.is_serving() {
            return Some(Failure::runtime("hawser is not taking new connections at this moment"));
        }
        // Such connections belong to a program that is stopping, and will end with it.
        if self.membership.others_in_group().is_empty() {
            return Some(Failure::runtime("no other program listens on the port any more"));
        }
        self.steering.problem()
    }

    async fn check_steering(&mut self) -> Steering {
        let group_size = OUR_LISTENERS + self.membership.others_in_group().len();
        let steering = self.steering.run(group_size).await;
        self.steering_checked_at = Some(Instant::now());
        if steering == Steering::Repaired {
            self.reclaimer.on_steering_repaired(Instant::now());
        }
        steering
    }

    fn next_look(&self, now: Instant) -> Instant {
        let is_active = self.membership.role() == PortRole::Active;
        let is_ready = self.condition.borrow().proof.is_ready();
        let next_look = match self.steering_checked_at {
            Some(checked_at) if is_active && is_ready => checked_at + CANARY_INTERVAL,
            _ => now + LOOK_INTERVAL,
        };
        next_look.min(self.reclaimer.next_count(now, is_active))
    }

    fn publish_report(&mut self) {
        let now = Instant::now();
        let table_problem = self.table_problem(now);
        let problem = match self.membership.role() {
            PortRole::Absent => self.membership.problem().cloned(),
            PortRole::Standby => table_problem.map(PortProblem::Bypassed),
            PortRole::Active => {
                let failure = self.steering.problem().or(self.reclaimer.problem(now));
                failure.or(table_problem).map(PortProblem::Bypassed)
            }
        };
        let bypassing = self.reclaimer.bypassing();
        let reclaim = Some(self.reclaimer.state());
        let is_active = self.membership.role() == PortRole::Active;
        let gets_new_connections = is_active && self.steering.problem().is_none();
        self.link.report.send_replace(PortReport {
            is_active,
            gets_new_connections,
            bypassing,
            reclaim,
            problem,
        });
    }

    /// Without the table, clients may bypass hawser unseen.
    fn table_problem(&mut self, now: Instant) -> Option<Failure> {
        let Some(error) = self.membership.table_error().or(self.count_error.as_deref()) else {
            self.table_unreadable_since = None;
            return None;
        };
        let since = *self.table_unreadable_since.get_or_insert(now);
        if now < since + TABLE_TIMEOUT {
            return None;
        }
        Some(SkipReason::TableUnreadable(error.to_owned()).into())
    }
}
