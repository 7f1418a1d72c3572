//! Network faults during which hawser must not reset any connection.

use std::time::{Duration, Instant};

use hawser_e2e::{Ending, HawserExt};
use hawser_rig::Driver::Uring;
use hawser_rig::WAIT_TIMEOUT;

use crate::Cluster;

#[test]
#[ignore = "needs root, ip and nft"]
fn an_uplink_that_drops_for_twenty_seconds_cuts_nothing() {
    let cluster = Cluster::start(Uring, "--probe apiserver");
    let mut idle = cluster.session();
    let busy = cluster.session().request_in_background();

    cluster.node.power_off();
    cluster.hawser.assert_no_resets_for(Duration::from_secs(20));
    cluster.node.heal();

    cluster.hawser.wait_until_ready(&cluster.servers);
    // This outlasts both the grace period after a shared failure and the lost-flow timeout.
    cluster.hawser.assert_no_resets_for(Duration::from_secs(20));
    idle.assert_works();
    busy.stop().unwrap();
}

#[test]
#[ignore = "needs root, ip, nft and vde"]
fn a_slow_and_lossy_link_cuts_nothing_yet_a_power_off_is_left() {
    let cluster = Cluster::start_behind(Uring, "--probe apiserver", |node| {
        node.delay(Duration::from_millis(300));
        node.lose_packets(5);
    });
    let mut idle = cluster.session();
    let busy = cluster.session().request_in_background();

    cluster.hawser.assert_no_resets_for(Duration::from_secs(15));
    busy.stop().unwrap();
    // With the busy client stopped, only probes show that the server is alive.
    cluster.hawser.assert_no_resets_for(Duration::from_secs(20));
    idle.assert_works();

    cluster.backend(idle.backend).0.power_off();
    let powered_off = Instant::now();
    assert_eq!(idle.ending_within(2 * WAIT_TIMEOUT), Some(Ending::Reset));
    println!("left after {:?}", powered_off.elapsed());
    assert_ne!(cluster.session().backend, idle.backend);
}
