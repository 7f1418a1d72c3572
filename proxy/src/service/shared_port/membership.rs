//! Joins and leaves the `SO_REUSEPORT` group of a shared port, as [`decision::decide`] says.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use hawser_net::text::{count, plain};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{debug, warn};

use super::blocking::blocking;
use crate::listener::ListenError;
use crate::listener::decision::{self, Decision, PortFacts, PortRole, SkipReason};
use crate::listener::socket_table::{self, TcpSocket};
use crate::listener::steering::{self, EARLIER_LISTENER_SLOT, LATER_LISTENER_SLOT, OUR_SLOT};
use crate::service::condition::Condition;
use crate::service::handle::ServiceHandle;
use crate::service::port_link::PortProblem;

/// `--log-level` selects the debug lines of shared ports by this name.
const PORT_TARGET: &str = "hawser::port";
/// Resolving names and the first probes take a moment, which is not worth a warning.
pub(super) const START_UP_TIME: Duration = Duration::from_secs(5);
/// The workers get this long to accept the clients that are queued when hawser leaves a port.
const HAND_BACK_TIME: Duration = Duration::from_millis(100);

/// How a service came to have a shared port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::service) enum PortOrigin {
    /// The user asked for it at a fresh start. If it cannot be bound, the process ends. Any other
    /// port is retried, because the rest must go on serving.
    ExplicitAtStart,
    /// The old process passed it on in an upgrade.
    Upgrade,
    Other,
}

/// This keeps no listener. It reads and changes the port's entry in the service table.
pub(super) struct Membership {
    address: SocketAddr,
    service: ServiceHandle,
    /// This becomes `Other` once the origin no longer matters.
    origin: PortOrigin,
    started_at: Instant,
    role: PortRole,
    /// Why hawser does not listen.
    problem: Option<PortProblem>,
    logged_problem: Option<PortProblem>,
    /// The other programs' listeners on this port number, when the table was last read.
    others: Vec<TcpSocket>,
    /// Why the last attempt to read the table failed.
    table_error: Option<String>,
    /// The inode of the listener that was on this address when hawser joined.
    earlier_listener: Option<u64>,
}

impl Membership {
    pub(super) fn new(address: SocketAddr, service: ServiceHandle, origin: PortOrigin) -> Self {
        let is_listening = !service.listeners_on(address).is_empty();
        Self {
            address,
            service,
            origin,
            started_at: Instant::now(),
            role: if is_listening { PortRole::Standby } else { PortRole::Absent },
            problem: None,
            logged_problem: None,
            others: Vec::new(),
            table_error: None,
            earlier_listener: None,
        }
    }

    pub(super) fn role(&self) -> PortRole {
        self.role
    }

    /// Why hawser does not listen.
    pub(super) fn problem(&self) -> Option<&PortProblem> {
        self.problem.as_ref()
    }

    pub(super) fn table_error(&self) -> Option<&str> {
        self.table_error.as_deref()
    }

    /// The inodes of the other programs' listeners that are in the group with ours.
    pub(super) fn others_in_group(&self) -> Vec<u64> {
        let others = self.others.iter().filter(|listener| listener.local == self.address);
        others.map(|listener| listener.inode).collect()
    }

    /// Looks at the port, decides, and acts. An error must end the process.
    pub(super) async fn update(
        &mut self,
        condition: &mut watch::Receiver<Condition>,
        can_reclaim: bool,
    ) -> Result<(), ListenError> {
        self.table_error = self.find_other_listeners().await.err().map(|error| plain(&error));
        if self.origin == PortOrigin::Upgrade {
            self.origin = PortOrigin::Other;
            // The old process listened beside another program only if it had proof.
            if self.role == PortRole::Standby && !self.others_in_group().is_empty() {
                self.service.inherit_proof();
                self.listen_and_steer(PortRole::Active, OUR_SLOT).ok();
            }
        }
        let decision = self.decide(&condition.borrow_and_update(), can_reclaim);
        self.log_decision(&decision);
        self.carry_out(decision).await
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

    fn decide(&self, condition: &Condition, can_reclaim: bool) -> Decision {
        let others: Vec<_> = self.others.iter().map(|listener| listener.local).collect();
        let facts = PortFacts {
            service_addresses: &self.service.addresses(),
            other_listeners: &others,
            table_error: self.table_error(),
            role: self.role,
            is_inferred: self.service.is_inferred(),
            knows_a_backend: condition.knows_a_backend,
            proof: &condition.proof,
            can_reclaim,
        };
        decision::decide(Instant::now(), &facts)
    }

    fn log_decision(&self, decision: &Decision) {
        let address = self.address;
        let others = count(self.others.len(), "other listener");
        let outcome = match decision {
            Decision::Activate => "hawser takes the new connections".to_owned(),
            Decision::StandBy => "hawser serves until another program listens".to_owned(),
            Decision::Leave(reason) => format!("hawser stays off it: {reason}"),
            Decision::Unchanged => "nothing changes while the sockets cannot be listed".to_owned(),
        };
        debug!(
            target: PORT_TARGET, event = "port_decision", service = &*self.service.name, %address,
            "{address} has {others}, and {outcome}"
        );
    }

    async fn carry_out(&mut self, decision: Decision) -> Result<(), ListenError> {
        let result = match decision {
            Decision::Unchanged => Ok(()),
            Decision::Activate => self.listen_and_steer(PortRole::Active, OUR_SLOT),
            Decision::StandBy => self.listen_and_steer(PortRole::Standby, LATER_LISTENER_SLOT),
            Decision::Leave(reason) => return self.skip(reason).await,
        };
        match result {
            Err(error) if self.origin == PortOrigin::ExplicitAtStart => return Err(error),
            Err(error) => self.leave(PortProblem::NotHeld(error.into()), false).await,
            Ok(()) => {}
        }
        self.origin = PortOrigin::Other;
        Ok(())
    }

    /// Listens if hawser does not yet, and steers new connections to `slot`.
    fn listen_and_steer(&mut self, role: PortRole, slot: u32) -> Result<(), ListenError> {
        match self.service.listeners_on(self.address).first() {
            // An active port keeps any slot that a repair has found.
            Some(_) if role == PortRole::Active && self.role == PortRole::Active => {}
            Some(listener) => steering::select_slot(listener, slot)?,
            None => {
                self.service.start_listening(self.address, steering::join(self.address, slot)?);
                self.earlier_listener = self.others_in_group().first().copied();
            }
        }
        self.role = role;
        self.problem = None;
        self.logged_problem = None;
        Ok(())
    }

    async fn skip(&mut self, reason: SkipReason) -> Result<(), ListenError> {
        // A port that could never be shared should fail the start, and not wait for proof.
        if self.origin == PortOrigin::ExplicitAtStart && reason.awaits_proof() {
            steering::check_bind(self.address)?;
            self.origin = PortOrigin::Other;
        }
        let is_early = reason.is_normal_at_start() && self.started_at.elapsed() < START_UP_TIME;
        let problem = match reason {
            SkipReason::NotJoined(_) => PortProblem::NotJoined(reason.into()),
            _ => PortProblem::NotHeld(reason.into()),
        };
        self.leave(problem, is_early).await;
        Ok(())
    }

    /// Stops listening, or goes on not listening. `is_early` puts off the warning for the latter.
    async fn leave(&mut self, problem: PortProblem, is_early: bool) {
        let address = self.address;
        let reason = problem.failure().to_string();
        self.problem = Some(problem);
        if self.role != PortRole::Absent {
            self.hand_back().await;
            self.service.stop_listening(address, &reason);
            self.role = PortRole::Absent;
        } else if is_early || self.logged_problem == self.problem {
            return;
        } else {
            warn!(
                event = "not_listening", service = &*self.service.name, %address, reason,
                "leaving {address} alone: {reason}"
            );
        }
        self.logged_problem.clone_from(&self.problem);
    }

    /// Steers new connections to the other listener before ours close, because closing a listener
    /// resets the clients in its queue. After an upgrade the slot is a guess.
    async fn hand_back(&self) {
        let Some(other) = self.others_in_group().first().copied() else { return };
        let came_first = self.earlier_listener == Some(other);
        let slot = if came_first { EARLIER_LISTENER_SLOT } else { LATER_LISTENER_SLOT };
        if self.service.select_slot(self.address, slot) {
            sleep(HAND_BACK_TIME).await;
        }
    }
}
