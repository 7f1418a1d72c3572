//! The loop of a shared port: look at the port, decide, act, and report.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hawser_health::Proof;
use hawser_net::text::plain;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout};
use tracing::warn;

use super::reclaimer::{Reclaimer, blocking};
use super::steering_check::{Steering, SteeringCheck};
use crate::failure::Failure;
use crate::listener::decision::{self, Decision, PortFacts, PortRole, SkipReason};
use crate::listener::socket_table::{self, TcpSocket};
use crate::listener::steering::{self, EARLIER_LISTENER_SLOT, LATER_LISTENER_SLOT};
use crate::listener::steering::{OUR_LISTENERS, OUR_SLOT};
use crate::listener::{Canary, ListenError};
use crate::service::condition::Condition;
use crate::service::handle::ServiceHandle;
use crate::service::port_link::{PortLinkServer, PortProblem, PortReport, ReclaimRequest};

/// The port is looked at this often while hawser has it and a backend is ready.
const SETTLED_INTERVAL: Duration = Duration::from_secs(5);
const UNSETTLED_INTERVAL: Duration = Duration::from_secs(1);
/// Resolving names and the first probes take a moment, which is not worth a warning.
const START_UP_TIME: Duration = Duration::from_secs(5);
/// The workers get this long to accept the clients that are queued when hawser leaves a port.
const HAND_BACK_TIME: Duration = Duration::from_millis(100);

/// What to do if the first attempt to bind the port fails. Later failures are always retried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::service) enum OnFirstFailure {
    EndProcess,
    Retry,
}

/// This keeps no listener. It reads and changes the port's entry in the service table.
pub(in crate::service) struct SharedPort {
    address: SocketAddr,
    service: ServiceHandle,
    condition: watch::Receiver<Condition>,
    link: PortLinkServer,
    steering: SteeringCheck,
    reclaimer: Reclaimer,
    on_failure: OnFirstFailure,
    started_at: Instant,
    role: PortRole,
    /// Why hawser does not listen.
    absence: Option<PortProblem>,
    /// The absence that was logged last.
    logged_absence: Option<PortProblem>,
    /// The other programs' listeners on this port number.
    others: Vec<TcpSocket>,
    /// The inode of the listener that was on this address when hawser joined.
    earlier_listener: Option<u64>,
    /// `None` makes a canary due.
    steering_checked_at: Option<Instant>,
    /// The value of [`Condition::failures`] that has been acted on.
    failures_seen: u64,
}

impl SharedPort {
    /// Runs until it is aborted, or until it fails as `on_failure` allows.
    pub(in crate::service) async fn run(
        address: SocketAddr,
        service: ServiceHandle,
        canary: Rc<Canary>,
        link: PortLinkServer,
        on_failure: OnFirstFailure,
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
        let reclaimer = Reclaimer::new(address, Rc::clone(&service.name), service.reclaim()).await;
        let failures_seen = condition.borrow().failures;
        let port = Self {
            address,
            steering: SteeringCheck::new(address, service.clone(), canary),
            service,
            condition,
            link,
            reclaimer,
            on_failure,
            started_at: Instant::now(),
            role: if is_listening { PortRole::Standby } else { PortRole::Absent },
            absence: None,
            logged_absence: None,
            others: Vec::new(),
            earlier_listener: None,
            steering_checked_at: None,
            failures_seen,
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
            self.reclaimer.mode = self.service.reclaim();
            let role_before = self.role;
            let decision = self.decide().await;
            self.carry_out(decision).await?;
            if self.role != role_before {
                self.steering_checked_at = None;
                self.reclaimer.start_over();
            }
            // Another listener may have come between the look at the port and our joining it.
            if self.role == PortRole::Standby && role_before == PortRole::Absent {
                self.publish_report();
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

    async fn decide(&mut self) -> Decision {
        // After a change of cluster the workers already dial the new servers, which the node's
        // clients may not trust yet. So the port is handed back without waiting for the table.
        let is_urgent = self.role == PortRole::Active
            && *self.condition.borrow().proof.latest() == Proof::ClusterChanged
            && !self.others_on_this_address().is_empty();
        let mut table_error = None;
        if !is_urgent {
            table_error = self.find_other_listeners().await.err().map(|error| plain(&error));
        }
        let others: Vec<_> = self.others.iter().map(|listener| listener.local).collect();
        let condition = self.condition.borrow_and_update();
        let facts = PortFacts {
            service_addresses: &self.service.addresses(),
            other_listeners: match &table_error {
                Some(error) => Err(error),
                None => Ok(&others),
            },
            role: self.role,
            is_inferred: self.service.is_inferred(),
            knows_a_backend: condition.knows_a_backend,
            proof: &condition.proof,
            can_reclaim: self.reclaimer.is_able(),
        };
        decision::decide(Instant::now(), &facts)
    }

    async fn find_other_listeners(&mut self) -> io::Result<()> {
        // The task of the other loopback may join or leave while the table is being read.
        let port = self.address.port();
        let mut ours = self.service.listener_inodes(port)?;
        let mut listeners = blocking(move || socket_table::listeners(port)).await?;
        ours.extend(self.service.listener_inodes(port)?);
        listeners.retain(|listener| !ours.contains(&listener.inode));
        self.others = listeners;
        Ok(())
    }

    async fn carry_out(&mut self, decision: Decision) -> Result<(), ListenError> {
        let result = match decision {
            Decision::Unchanged => Ok(()),
            Decision::Activate => self.assume(PortRole::Active, OUR_SLOT),
            Decision::StandBy => self.assume(PortRole::Standby, LATER_LISTENER_SLOT),
            Decision::Leave(reason) => {
                // A port that could never be shared should fail the start, and not wait for proof.
                if self.on_failure == OnFirstFailure::EndProcess && reason.awaits_proof() {
                    steering::check_bind(self.address)?;
                    self.on_failure = OnFirstFailure::Retry;
                }
                let is_early =
                    reason.is_normal_at_start() && self.started_at.elapsed() < START_UP_TIME;
                let problem = match reason {
                    SkipReason::NotJoined(_) => PortProblem::NotJoined(reason.into()),
                    _ => PortProblem::NotHeld(reason.into()),
                };
                self.leave(problem, is_early).await;
                return Ok(());
            }
        };
        match result {
            Err(error) if self.on_failure == OnFirstFailure::EndProcess => return Err(error),
            Err(error) => self.leave(PortProblem::NotHeld(error.into()), false).await,
            Ok(()) => {}
        }
        self.on_failure = OnFirstFailure::Retry;
        Ok(())
    }

    /// Listens if hawser does not yet, and steers new connections to `slot`.
    fn assume(&mut self, role: PortRole, slot: u32) -> Result<(), ListenError> {
        match self.service.listeners_on(self.address).first() {
            // An active port keeps any slot that a repair has found.
            Some(_) if role == PortRole::Active && self.role == PortRole::Active => {}
            Some(listener) => steering::select_slot(listener, slot)?,
            None => {
                self.service.start_listening(self.address, steering::join(self.address, slot)?);
                self.earlier_listener = self.others_on_this_address().first().copied();
            }
        }
        self.role = role;
        self.absence = None;
        self.logged_absence = None;
        Ok(())
    }

    /// Stops listening, or goes on not listening. `is_early` puts off the warning for the latter.
    async fn leave(&mut self, problem: PortProblem, is_early: bool) {
        let address = self.address;
        let reason = problem.failure().to_string();
        self.absence = Some(problem);
        if self.role != PortRole::Absent {
            self.hand_back().await;
            self.service.stop_listening(address, &reason);
            self.role = PortRole::Absent;
        } else if is_early || self.logged_absence == self.absence {
            return;
        } else {
            warn!(
                event = "not_listening", service = &*self.service.name, %address, reason,
                "leaving {address} alone: {reason}"
            );
        }
        self.logged_absence.clone_from(&self.absence);
    }

    /// Steers new connections to the other listener before ours close, because closing a listener
    /// resets the clients in its queue.
    async fn hand_back(&self) {
        let Some(other) = self.others_on_this_address().first().copied() else { return };
        let came_first = self.earlier_listener == Some(other);
        let slot = if came_first { EARLIER_LISTENER_SLOT } else { LATER_LISTENER_SLOT };
        if self.steering.select_slot(slot) {
            sleep(HAND_BACK_TIME).await;
        }
    }

    async fn check_and_reclaim(&mut self) {
        let is_active = self.role == PortRole::Active;
        let is_canary_due =
            self.steering_checked_at.is_none_or(|at| at.elapsed() >= SETTLED_INTERVAL);
        if is_active && is_canary_due {
            self.check_steering().await;
        }
        let failures = self.condition.borrow().failures;
        if failures != self.failures_seen {
            self.failures_seen = failures;
            self.reclaimer.on_backend_failure();
        }

        let now = Instant::now();
        if now < self.reclaimer.next_count(now, is_active) {
            return;
        }
        if self.reclaimer.count().await.is_err() || !is_active {
            return;
        }
        let due = self.reclaimer.review(Instant::now(), self.obstacle_to_reclaim().is_none());
        if !due.is_empty() && self.confirm_reclaim().await.is_ok() {
            self.reclaimer.reset_due(due).await;
        }
    }

    /// Carries out `hawser reclaim`.
    async fn reclaim_now(&mut self) -> Result<usize, Failure> {
        if let Some(absence) = &self.absence {
            return Err(absence.failure().clone());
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
        if self.role != PortRole::Active || !self.service.is_serving() {
            return Some(Failure::runtime("hawser is not taking new connections at this moment"));
        }
        // Such connections belong to a program that is stopping, and will end with it.
        if self.others_on_this_address().is_empty() {
            return Some(Failure::runtime("no other program listens on the port any more"));
        }
        self.steering.problem()
    }

    async fn check_steering(&mut self) -> Steering {
        let group_size = OUR_LISTENERS + self.others_on_this_address().len();
        let steering = self.steering.run(group_size).await;
        self.steering_checked_at = Some(Instant::now());
        if steering == Steering::Repaired {
            self.reclaimer.start_over();
        }
        steering
    }

    /// The inodes of the other programs' listeners that share the `SO_REUSEPORT` group with ours.
    fn others_on_this_address(&self) -> Vec<u64> {
        let others = self.others.iter().filter(|listener| listener.local == self.address);
        others.map(|listener| listener.inode).collect()
    }

    fn next_look(&self, now: Instant) -> Instant {
        let is_active = self.role == PortRole::Active;
        let is_settled = is_active && self.condition.borrow().proof.is_ready();
        let next_look = match self.steering_checked_at {
            Some(checked_at) if is_settled => checked_at + SETTLED_INTERVAL,
            _ => now + UNSETTLED_INTERVAL,
        };
        next_look.min(self.reclaimer.next_count(now, is_active))
    }

    fn publish_report(&self) {
        let problem = match self.role {
            PortRole::Absent => self.absence.clone(),
            PortRole::Standby => None,
            PortRole::Active => {
                let failure = self.steering.problem().or(self.reclaimer.problem(Instant::now()));
                failure.map(PortProblem::Bypassed)
            }
        };
        let bypassing = self.reclaimer.bypassing();
        let reclaim = Some(self.reclaimer.state());
        self.link.report.send_replace(PortReport { bypassing, reclaim, problem });
    }
}
