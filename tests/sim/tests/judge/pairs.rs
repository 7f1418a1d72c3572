//! Two faults at once. No first fault may hide the second.

use std::time::Duration;

use hawser_sim::Condition::{Firewalled, Frozen, LostEtcd, NoLeader, NotListening};
use hawser_sim::experiments::pairs::{First, HANGS, time_to_leave};
use hawser_sim::{Clients, Condition, for_seeds, millis};

use crate::support::SEEDS;

const BOUND: Duration = millis(1_500);

fn assert_is_left_in_time(first: First, second: Condition, seeds: u64) {
    for clients in [Clients::BUSY, Clients::WATCHING] {
        for_seeds(seeds, |seed| {
            let took = time_to_leave(clients, first, second, seed);
            assert!(took <= BOUND, "{first:?}, then {second:?}: {took:?} for {clients:?}");
        });
    }
}

#[test]
fn a_server_behind_a_rejecting_firewall_is_left_in_a_second_and_a_half() {
    assert_is_left_in_time(First::None, Firewalled, SEEDS);
}

#[test]
fn a_server_that_closes_its_listener_and_then_hangs_is_left_in_a_second_and_a_half() {
    assert_is_left_in_time(First::InUse(NotListening), Frozen, SEEDS);
    assert_is_left_in_time(First::RefusedDial, Frozen, SEEDS);
}

#[test]
fn a_stall_of_hawser_does_not_delay_the_next_failover() {
    for fault in [Frozen, LostEtcd] {
        assert_is_left_in_time(First::OwnStall(millis(150)), fault, SEEDS);
    }
}

#[test]
fn no_other_pair_is_slower() {
    for first in First::all() {
        for second in HANGS {
            // Readiness needs a connection. `draining` has the test of this limit.
            let hides_etcd = matches!(first, First::InUse(NotListening) | First::RefusedDial);
            if !(hides_etcd && matches!(second, LostEtcd | NoLeader)) {
                assert_is_left_in_time(first, second, 2);
            }
        }
    }
}
