//! A shared port across `hawser upgrade`.

use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::{Probes, Session, on_both_drivers};
use hawser_rig::{Driver, Upgradable, WAIT_TIMEOUT, wait_until};

use crate::{IPV4, WITHOUT_NET_ADMIN, assert_never_logged, on_a_node, wait_for_named};

on_both_drivers!(
    #[ignore = "needs root, ip and nft"]
    the_port_stays_hawsers_across_upgrades,
);

fn the_port_stays_hawsers_across_upgrades(driver: Driver) {
    on_a_node(IPV4, |node| {
        let builtin = node.builtin();
        let hawser = Upgradable::start(node.sharing(driver), "");
        wait_for_named(&hawser, "listening");
        let mut session = Session::open(node.port);

        thread::scope(|scope| {
            let upgrades = scope.spawn(|| {
                for _ in 0..5 {
                    hawser.fail_to_upgrade_to("/bin/false".as_ref());
                    hawser.upgrade();
                }
            });
            while !upgrades.is_finished() {
                node.assert_hawser_serves();
            }
        });
        session.assert_works();

        // The successor has inherited the lock and the steering.
        assert_eq!(node.sharing(driver).spawn().wait_for_exit(WAIT_TIMEOUT).code(), Some(1));
        builtin.kill();
        let _builtin = node.builtin();
        node.assert_hawser_serves();
        assert_never_logged(&hawser, &["sharing_broken", "sharing_repaired", "not_listening"]);

        drop(hawser);
        node.wait_for_builtin_to_serve();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_successor_waits_for_a_ready_backend_before_it_gives_the_port_away() {
    on_a_node(IPV4, |node| {
        let _builtin = node.builtin();
        let hawser = Upgradable::start(node.sharing(Driver::Uring), "");
        node.ours.set_probes(Probes::Fail(503));
        hawser.wait_for_state(node.ours.address, "not-ready", 3 * WAIT_TIMEOUT);

        let start = Instant::now();
        hawser.upgrade();
        let released = hawser.wait_for_event("hawser to yield", 2 * WAIT_TIMEOUT, |event| {
            event.is("released") && event.text("reason").contains("no backend is ready")
        });
        assert!(released.at - start >= Duration::from_secs(5), "{released:?}");
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn an_upgrade_during_an_outage_does_not_give_the_port_away() {
    on_a_node(IPV4, |node| {
        let _builtin = node.builtin();
        let builder = node.sharing(Driver::Uring).launcher(node.launcher(WITHOUT_NET_ADMIN));
        let hawser = Upgradable::start(builder, "");
        wait_for_named(&hawser, "listening");
        node.ours.set_probes(Probes::Fail(503));
        hawser.wait_for_state(node.ours.address, "not-ready", WAIT_TIMEOUT);

        hawser.upgrade();

        // The new process reports on the port once it has made its first decision.
        wait_until("a decision", WAIT_TIMEOUT, || {
            hawser.status()["services"][0]["ports"][0]["reclaim"] == "unavailable"
        });
        node.assert_hawser_serves();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn the_connections_of_an_earlier_hawser_are_not_reclaimed() {
    on_a_node(IPV4, |node| {
        let _builtin = node.builtin();
        let mut bypassing = Session::open(node.port);
        let earlier = node.sharing(Driver::Uring).start();
        let mut draining = Session::open(node.port);
        // Frozen as it drains, it keeps the connection as an old process of another version does.
        earlier.terminate();
        wait_for_named(&earlier, "stopping");
        node.wait_for_builtin_to_serve();
        earlier.freeze();

        let _hawser = node.sharing(Driver::Uring).start();
        wait_until("a reclaim", WAIT_TIMEOUT, || node.run("reclaim").code == Some(0));

        assert!(bypassing.request().is_err());
        assert_eq!(draining.ending_within(Duration::from_millis(200)), None);
    });
}
