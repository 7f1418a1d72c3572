//! The check that connections really reach hawser, and what it does when they do not.

use std::array;
use std::thread;
use std::time::Duration;

use hawser_e2e::{Session, on_both_drivers};
use hawser_rig::Driver::{self, Uring};
use hawser_rig::{WAIT_TIMEOUT, run, wait_until};

use crate::{IPV4, assert_never_logged, for_both_families, on_a_node, wait_for_named};

on_both_drivers!(
    #[ignore = "needs root, ip and nft"]
    the_canary_dials_no_backend_and_never_meets_the_other_listener
);

/// Long enough for two canaries.
const TWO_CHECKS: Duration = Duration::from_secs(12);

fn the_canary_dials_no_backend_and_never_meets_the_other_listener(driver: Driver) {
    on_a_node(IPV4, |node| {
        let builtin = node.builtin();
        let hawser = node.hawser(driver, "--share-port --probe none").start();

        // Each canary leaves a socket in TIME-WAIT.
        wait_until("three canaries", WAIT_TIMEOUT, || {
            let filter = ["-Htn", "state", "time-wait", "( sport 6443 or dport 6443 )"];
            run(node.host.command("ss").args(filter)).lines().count() >= 3
        });

        assert_eq!((node.ours.recorded().connections.len(), builtin.accepted()), (0, 0));
        assert_never_logged(&hawser, &["sharing_repaired", "sharing_broken", "bypassing"]);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn pauses_of_hawser_are_not_taken_for_broken_steering() {
    on_a_node(IPV4, |node| {
        let builtin = node.builtin();
        let hawser = node.hawser(Uring, "--share-port --probe none").start();

        // The pauses imitate a tight CPU quota. A canary that falls due during one pause starts
        // at its end and is interrupted by the next.
        for _ in 0..15 {
            hawser.freeze();
            thread::sleep(Duration::from_millis(1100));
            hawser.thaw();
            thread::sleep(Duration::from_micros(fastrand::u64(200..2000)));
        }

        node.assert_hawser_serves();
        assert_eq!(builtin.accepted(), 0, "hawser steered the port away from itself");
        assert_never_logged(&hawser, &["sharing_repaired", "sharing_broken"]);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn steering_is_repaired_when_more_listeners_move_the_slots() {
    for_both_families(|node| {
        let others = [node.builtin(), node.builtin()];
        let hawser = node.sharing(Uring).start();
        wait_for_named(&hawser, "sharing_repaired");
        node.assert_hawser_serves();

        // Replacing the other listeners gives the slot that hawser found to another listener.
        drop(others);
        let _builtin = node.builtin();
        wait_until("a second repair", WAIT_TIMEOUT, || {
            hawser.events_named("sharing_repaired").len() == 2
        });
        node.assert_hawser_serves();
        assert_never_logged(&hawser, &["sharing_broken"]);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_redirect_that_cannot_be_repaired_is_reported_once_and_so_is_its_end() {
    on_a_node(IPV4, |node| {
        let nft = |script: &str| run(node.host.command("nft").arg(script));
        let builtin = node.builtin();
        let hawser = node.sharing(Uring).start();

        nft("add table ip detour
             add chain ip detour out { type nat hook output priority -100; }
             add rule ip detour out tcp dport 6443 redirect to 7002");
        assert!(wait_for_named(&hawser, "sharing_broken").text("message").contains("redirect"));
        node.wait_until_unprotected("bypassed", "do not reach hawser");
        thread::sleep(TWO_CHECKS);
        assert_eq!(hawser.events_named("sharing_broken").len(), 1);
        assert_never_logged(&hawser, &["sharing_repaired"]);

        nft("delete table ip detour");
        wait_for_named(&hawser, "sharing_repaired");
        node.assert_hawser_serves();
        assert_eq!(builtin.accepted(), 0);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn connections_made_while_hawser_was_away_are_counted_with_the_remedy() {
    for_both_families(|node| {
        let builtin = node.builtin();
        let mut earlier: [_; 3] = array::from_fn(|_| Session::open(node.port));
        let hawser = node.sharing(Uring).start();
        let _through_hawser: [_; 2] = array::from_fn(|_| Session::open(node.port));

        let warning = wait_for_named(&hawser, "bypassing");
        assert_eq!((warning.number("connections"), warning.text("level")), (3, "WARN"));
        assert!(warning.text("message").contains("restart the rke2 or k3s service"));
        for session in &mut earlier {
            session.assert_works();
        }

        builtin.kill();
        let _restarted = node.builtin();
        wait_until("a new count", 2 * WAIT_TIMEOUT, || hawser.events_named("bypassing").len() > 1);
        assert_eq!(hawser.events_named("bypassing")[1].number("connections"), 0);
    });
}
