//! Checks that the new connections of a shared port reach hawser, and repairs the steering if not.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use tracing::{info, warn};

use crate::failure::Failure;
use crate::listener::Canary;
use crate::listener::steering::OUR_SLOT;
use crate::service::handle::ServiceHandle;

const SLOTS_TRIED_MAX: usize = 8;
const BROKEN_REMEDY: &str = "look for a firewall redirect, or for a program that steers the port";

pub(super) struct SteeringCheck {
    address: SocketAddr,
    service: ServiceHandle,
    canary: Rc<Canary>,
    /// The last canary did not reach us, and the repair failed.
    is_broken: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Steering {
    Works,
    /// It works now, but clients may have gone to another listener since the last check.
    Repaired,
    Broken,
    /// The check itself failed, for instance for lack of descriptors.
    Unknown,
}

impl SteeringCheck {
    pub(super) fn new(address: SocketAddr, service: ServiceHandle, canary: Rc<Canary>) -> Self {
        Self { address, service, canary, is_broken: false }
    }

    pub(super) fn problem(&self) -> Option<Failure> {
        let cause = "new connections do not reach hawser";
        self.is_broken.then(|| Failure::runtime(cause).with_remedy(BROKEN_REMEDY))
    }

    /// `group_size` is the number of listeners on the address, ours included.
    pub(super) async fn run(&mut self, group_size: usize) -> Steering {
        let service = &*Rc::clone(&self.service.name);
        let address = self.address;
        match self.canary_reaches_us().await {
            // An error is a fault on our side, and is no reason to touch the steering.
            Err(_) => return Steering::Unknown,
            Ok(true) if self.is_broken => {
                info!(
                    event = "sharing_repaired", service, %address,
                    "connections to {address} reach hawser again"
                );
                self.is_broken = false;
                return Steering::Repaired;
            }
            Ok(true) => return Steering::Works,
            Ok(false) => {}
        }

        let Ok(is_repaired) = self.repair(group_size).await else { return Steering::Unknown };
        if is_repaired {
            warn!(
                event = "sharing_repaired", service, %address,
                "connections to {address} were going to another listener, and reach hawser again"
            );
        } else if !self.is_broken {
            warn!(
                event = "sharing_broken", service, %address,
                "connections to {address} do not reach hawser; {BROKEN_REMEDY}"
            );
        }
        self.is_broken = !is_repaired;
        if is_repaired { Steering::Repaired } else { Steering::Broken }
    }

    /// Another program may have replaced the group's BPF program, or a second listener that is not
    /// ours may have moved the slots. Returns whether a slot was found that reaches us.
    async fn repair(&self, group_size: usize) -> io::Result<bool> {
        let mut slots = vec![OUR_SLOT];
        // Each slot that is tried in vain gets real clients for a moment. So after one failed
        // search, the other slots are not tried again.
        if !self.is_broken {
            let all = 0..group_size.min(SLOTS_TRIED_MAX) as u32;
            slots.extend(all.filter(|&slot| slot != OUR_SLOT));
        }
        let mut result = Ok(false);
        for slot in slots {
            if self.service.select_slot(self.address, slot) {
                result = self.canary_reaches_us().await;
            }
            match result {
                Ok(true) => return result,
                Ok(false) => {}
                Err(_) => break,
            }
        }
        self.service.select_slot(self.address, OUR_SLOT);
        result
    }

    async fn canary_reaches_us(&self) -> io::Result<bool> {
        self.canary.reaches_us(self.address, || self.service.listeners_on(self.address)).await
    }
}
