//! The task that looks after one shared port: it joins and leaves the port as
//! [`decision::skip_reason`] says, and checks that the port's connections reach hawser.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{info, warn};

use super::handle::ServiceHandle;
use crate::failure::Failure;
use crate::listener::decision::{self, PortFacts};
use crate::listener::steering::{self, OUR_LISTENERS, OUR_SLOT};
use crate::listener::{Canary, ListenError, socket_table};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const BYPASS_COUNT_INTERVAL: Duration = Duration::from_secs(30);
const SLOTS_TRIED_MAX: usize = 8;

/// What to do if the first attempt to join the port fails. Later failures are always retried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnFirstFailure {
    EndProcess,
    Retry,
}

/// This keeps no listener. It reads and changes the port's entry in the service table.
pub(super) struct SharedPort {
    address: SocketAddr,
    service: ServiceHandle,
    canary: Rc<Canary>,
    is_inferred: bool,
    /// The last reason for not listening, so that each is logged once.
    logged_reason: Option<String>,
    /// The last canary did not reach us, and the repair failed.
    is_steering_broken: bool,
    bypassing_connections: usize,
    /// `None` makes the next check count the bypassing connections.
    counted_at: Option<Instant>,
}

impl SharedPort {
    pub(super) fn new(
        address: SocketAddr,
        service: ServiceHandle,
        canary: Rc<Canary>,
        is_inferred: bool,
    ) -> Self {
        Self {
            address,
            service,
            canary,
            is_inferred,
            logged_reason: None,
            is_steering_broken: false,
            bypassing_connections: 0,
            counted_at: None,
        }
    }

    /// Runs until it is aborted, or until it fails as `on_failure` allows.
    pub(super) async fn run(mut self, mut on_failure: OnFirstFailure) -> Result<(), ListenError> {
        let started_at = Instant::now();
        let mut progress = self.service.progress();
        self.service.wait_until_serving().await;
        // The monitor publishes its first routes at once, so this wait is short.
        let _ = timeout(CHECK_INTERVAL, progress.wait_for(Option::is_some)).await;
        loop {
            let backends = progress.borrow_and_update().unwrap_or_default();
            let port = self.address.port();
            let listeners =
                spawn_blocking(move || socket_table::listeners(port)).await.unwrap_or_default();
            let facts = PortFacts {
                address: self.address,
                listeners: &listeners,
                ours: self.service.listeners_on(self.address).len(),
                is_inferred: self.is_inferred,
                knows_a_backend: backends.knows_a_backend,
                has_reached_a_backend: backends.has_reached_a_backend,
                running_for: started_at.elapsed(),
            };
            let group_size = listeners.iter().filter(|&&other| other == self.address).count();

            match decision::skip_reason(&facts) {
                // Resolving names and reading files take a moment, which is not worth a warning.
                Some(_) if !facts.knows_a_backend && facts.running_for < CHECK_INTERVAL => {}
                Some(reason) => self.leave(reason.to_string()),
                None if facts.ours > 0 => self.check(group_size).await,
                None => {
                    match self.join() {
                        Ok(()) => self.check(group_size + OUR_LISTENERS).await,
                        Err(error) if on_failure == OnFirstFailure::EndProcess => {
                            return Err(error);
                        }
                        Err(error) => self.leave(Failure::from(error).to_string()),
                    }
                    on_failure = OnFirstFailure::Retry;
                }
            }
            let _ = timeout(CHECK_INTERVAL, progress.changed()).await;
        }
    }

    fn join(&mut self) -> Result<(), ListenError> {
        self.service.start_listening(self.address, steering::join(self.address)?);
        self.logged_reason = None;
        self.counted_at = None;
        Ok(())
    }

    /// Stops listening, or goes on not listening.
    fn leave(&mut self, reason: String) {
        let address = self.address;
        if !self.service.listeners_on(address).is_empty() {
            self.service.stop_listening(address, &reason);
        } else if self.logged_reason.as_ref() != Some(&reason) {
            warn!(
                event = "not_listening", service = &*self.service.name, %address, reason,
                "leaving {address} alone: {reason}"
            );
        }
        self.logged_reason = Some(reason);
    }

    /// `group_size` is the number of listeners on the address, ours included.
    async fn check(&mut self, group_size: usize) {
        self.check_steering(group_size).await;
        let may_be_bypassed = group_size > OUR_LISTENERS || self.bypassing_connections > 0;
        let is_count_due = match self.counted_at {
            Some(counted_at) => may_be_bypassed && counted_at.elapsed() >= BYPASS_COUNT_INTERVAL,
            None => true,
        };
        if is_count_due {
            self.count_bypassing_connections().await;
        }
    }

    async fn check_steering(&mut self, group_size: usize) {
        let service = &*Rc::clone(&self.service.name);
        let address = self.address;
        // An error is a fault on our side, and is no reason to touch the steering.
        if self.canary_reaches_us().await.unwrap_or(true) {
            if self.is_steering_broken {
                info!(
                    event = "sharing_repaired", service, %address,
                    "connections to {address} reach hawser again"
                );
            }
            self.is_steering_broken = false;
            return;
        }

        let is_repaired = self.repair_steering(group_size).await;
        if is_repaired {
            warn!(
                event = "sharing_repaired", service, %address,
                "connections to {address} were going to another listener, and reach hawser again"
            );
        } else if !self.is_steering_broken {
            warn!(
                event = "sharing_broken", service, %address,
                "connections to {address} do not reach hawser; look for a firewall redirect, \
                 or for a program that steers the port"
            );
        }
        self.is_steering_broken = !is_repaired;
        self.counted_at = None;
    }

    /// Another program may have replaced the group's BPF program, or a second listener that is not
    /// ours may have moved the slots. Returns whether a slot was found that reaches us.
    async fn repair_steering(&self, group_size: usize) -> bool {
        let mut slots = vec![OUR_SLOT];
        // Each slot that is tried in vain gets real clients for a moment. So after one failed
        // search, the other slots are not tried again.
        if !self.is_steering_broken {
            let all = 0..group_size.min(SLOTS_TRIED_MAX) as u32;
            slots.extend(all.filter(|&slot| slot != OUR_SLOT));
        }
        for slot in slots {
            if self.select_slot(slot) && self.canary_reaches_us().await.unwrap_or(false) {
                return true;
            }
        }
        self.select_slot(OUR_SLOT);
        false
    }

    fn select_slot(&self, slot: u32) -> bool {
        let listeners = self.service.listeners_on(self.address);
        listeners.first().is_some_and(|listener| steering::select_slot(listener, slot).is_ok())
    }

    async fn canary_reaches_us(&self) -> io::Result<bool> {
        self.canary.reaches_us(self.address, || self.service.listeners_on(self.address)).await
    }

    /// Logs the number whenever it has changed.
    async fn count_bypassing_connections(&mut self) {
        let address = self.address;
        self.counted_at = Some(Instant::now());
        let counting = spawn_blocking(move || socket_table::bypassing_connections(address));
        let connections = counting.await.unwrap_or(0);
        if connections == self.bypassing_connections {
            return;
        }
        self.bypassing_connections = connections;

        let service = &*self.service.name;
        if connections == 0 {
            info!(
                event = "bypassing", service, %address, connections,
                "no connection to {address} bypasses hawser any more"
            );
        } else {
            warn!(
                event = "bypassing", service, %address, connections,
                "the other listener on {address} has {connections} of its connections, made while \
                 hawser was away; restart the rke2 or k3s service to move them"
            );
        }
    }
}
