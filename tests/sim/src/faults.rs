//! The faults and other inputs that a test can apply.

use std::time::Duration;

use hawser_health::judge::{Hint, Role, Test};

use crate::model::address::address_of;
use crate::model::condition::{Condition, Parts};
use crate::model::flow::Owner;
use crate::setup::Link;
use crate::sim::Sim;
use crate::time::{millis, seconds};

impl Sim {
    /// Gives a server this condition, and ends its other faults.
    pub fn set(&mut self, server: usize, condition: Condition) {
        self.set_parts(server, condition, Parts::default().with(condition));
    }

    /// Gives one part of a server this condition, and keeps the faults of its other parts.
    pub fn add(&mut self, server: usize, condition: Condition) {
        self.set_parts(server, condition, self.servers[server].parts.with(condition));
    }

    fn set_parts(&mut self, server: usize, condition: Condition, parts: Parts) {
        self.trace(format_args!("server {server} is {condition:?}: {parts:?}"));
        self.servers[server].condition = condition;
        if self.servers[server].parts != parts {
            self.wait_bound.record_parts(self.now, server, parts);
            self.change_parts(server, parts);
        }
    }

    pub fn set_all(&mut self, condition: Condition) {
        for server in 0..self.servers.len() {
            self.set(server, condition);
        }
    }

    pub fn set_uplink(&mut self, is_up: bool) {
        self.trace(format_args!("the uplink is {}", if is_up { "up" } else { "down" }));
        if self.uplink_is_up != is_up {
            self.wait_bound.record_impairment(self.now);
        }
        self.uplink_is_up = is_up;
        self.start_keepalive_timers();
    }

    pub fn set_link(&mut self, link: Link) {
        self.trace(format_args!("{link:?}"));
        if self.setup.link != link {
            self.wait_bound.record_impairment(self.now);
        }
        self.setup.link = link;
    }

    /// Stops hawser, and runs until it is back.
    pub fn pause(&mut self, duration: Duration) {
        self.trace(format_args!("hawser is paused for {duration:?}"));
        self.paused_until = self.now + duration;
        self.wait_bound.record_stall(self.now, duration);
        self.run(duration + millis(2));
    }

    /// Pauses hawser just as it has sent its next heartbeat to `server`, so that the answer waits.
    pub fn pause_during_probe(&mut self, server: usize, duration: Duration) {
        let sent = self.nodes[0].invariants.asked(server, Test::Heartbeat);
        // A backend that is no longer listed may be forgotten before it is probed again.
        let give_up_at = self.now + seconds(15);
        while self.nodes[0].invariants.asked(server, Test::Heartbeat) == sent
            && self.now < give_up_at
        {
            self.run_one_event();
        }
        self.pause(duration);
    }

    /// Drops every packet of the probe connections that are open now. New ones work.
    pub fn blackhole_probes(&mut self, server: usize) {
        self.trace(format_args!("probe connections to server {server} are blackholed"));
        self.wait_bound.record_impairment(self.now);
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
        for server in 0..self.servers.len() {
            let is_member = listed.contains(&(server, Role::Member));
            self.wait_bound.record_membership(self.now, server, is_member);
        }
        self.schedule_step(0, self.now);
    }

    pub fn hint(&mut self, server: usize, hint: Hint) {
        self.report_hint(0, server, hint);
    }
}
