//! A shared port across `hawser upgrade`.

use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::{Probes, Session, on_both_drivers};
use hawser_rig::{Driver, Upgradable, WAIT_TIMEOUT};

use crate::{IPV4, assert_never_logged, on_a_node, wait_for_named};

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
