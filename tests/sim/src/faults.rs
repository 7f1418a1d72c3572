//! The faults and other inputs that a test can apply.

use std::time::Duration;

use hawser_health::judge::{Hint, Role};

use crate::model::address::address_of;
use crate::model::flow::Owner;
use crate::model::server::Condition;
use crate::setup::Link;
use crate::sim::Sim;
use crate::time::millis;

impl Sim {
    pub fn set(&mut self, server: usize, condition: Condition) {
        self.trace(format_args!("server {server} is {condition:?}"));
        if self.servers[server].condition != condition {
            self.change_condition(server, condition);
        }
    }

    pub fn set_all(&mut self, condition: Condition) {
        for server in 0..self.servers.len() {
            self.set(server, condition);
        }
    }

    pub fn set_uplink(&mut self, is_up: bool) {
        self.trace(format_args!("the uplink is {}", if is_up { "up" } else { "down" }));
        self.uplink_is_up = is_up;
        self.start_keepalive_timers();
    }

    pub fn set_link(&mut self, link: Link) {
        self.trace(format_args!("{link:?}"));
        self.setup.link = link;
    }

    /// Stops hawser, and runs until it is back.
    pub fn pause(&mut self, duration: Duration) {
        self.trace(format_args!("hawser is paused for {duration:?}"));
        self.paused_until = self.now + duration;
        self.run(duration + millis(2));
    }

    /// Drops every packet of the probe connections that are open now. New ones work.
    pub fn blackhole_probes(&mut self, server: usize) {
        self.trace(format_args!("probe connections to server {server} are blackholed"));
        for (_, flow) in &mut self.flows {
            if flow.server == server && !matches!(flow.owner, Owner::Client(_)) {
                flow.blackholed = true;
            }
        }
        self.start_keepalive_timers();
    }

    /// Replaces the node's list of backends, as discovery does.
    pub fn list(&mut self, listed: &[(usize, Role)]) {
        self.trace(format_args!("the list is {listed:?}"));
        let addresses = listed.iter().map(|&(server, role)| (address_of(server).into(), role));
        self.nodes[0].decider.set_backends(self.now, &addresses.collect::<Vec<_>>());
        self.nodes[0].invariants.record_listing(self.now, listed);
        self.schedule_step(0, self.now);
    }

    pub fn hint(&mut self, server: usize, hint: Hint) {
        self.report_hint(0, server, hint);
    }
}
