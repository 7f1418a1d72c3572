//! One flow is dropped, as when a NAT forgets it, while its server stays healthy.

use hawser_e2e::on_both_drivers;
use hawser_rig::{Driver, WAIT_TIMEOUT, wait_until};

use crate::Cluster;

on_both_drivers!(
    #[ignore = "needs root, ip and nft"]
    a_lost_flow_alone_is_reset_whether_idle_or_writing
);

fn a_lost_flow_alone_is_reset_whether_idle_or_writing(driver: Driver) {
    let cluster = Cluster::start(driver, "--probe apiserver");
    let mut links = [cluster.link(), cluster.link(), cluster.link()];
    for link in &mut links {
        link.assert_works();
    }
    let [idle, mut writing, mut neighbour] = links;
    assert_eq!([idle.backend, writing.backend], [neighbour.backend; 2]);

    for link in [&idle, &writing] {
        cluster.node.drop_flow(link.server.stream.peer_addr().unwrap().port());
    }
    writing.client.send(100);

    assert!(writing.client.is_reset_within(3 * WAIT_TIMEOUT), "with a write pending");
    assert!(idle.client.is_reset_within(2 * WAIT_TIMEOUT), "idle");
    neighbour.assert_works();
    assert_eq!(cluster.session().backend, neighbour.backend);
    wait_until("the log", WAIT_TIMEOUT, || !cluster.hawser.events_named("flow_lost").is_empty());
    assert!(cluster.hawser.events_named("evicted").is_empty());
}
