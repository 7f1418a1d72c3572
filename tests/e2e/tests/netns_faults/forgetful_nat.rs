//! At a long probe interval, a NAT forgets the idle connections to the standby servers.

use std::thread;
use std::time::Duration;

use hawser_e2e::READ_THROUGH;
use hawser_rig::Driver::Uring;

use crate::Cluster;

/// hawser trusts a connection that has been idle for up to 25 s.
const IDLE_TIME: Duration = Duration::from_secs(27);
/// A witness whose probe went unanswered is probed again after 10 s, and then has a grace period of
/// 10 s.
const WITH_A_SILENT_WITNESS: Duration = Duration::from_secs(18);

#[test]
#[ignore = "needs root, ip and nft"]
fn a_witness_whose_idle_connections_were_forgotten_answers_on_new_ones() {
    let cluster = Cluster::start(Uring, "--probe apiserver --probe-interval 1m");
    let mut link = cluster.link();
    link.assert_works();
    thread::sleep(IDLE_TIME);
    let mut dropped = 0;
    for (local, remote) in cluster.node.connections_without_keepalives() {
        if !remote.ip().is_loopback() && remote != link.backend {
            cluster.node.drop_flow(local.port());
            dropped += 1;
        }
    }
    assert_eq!(dropped, 2, "only the heartbeat of each standby has no keepalives");

    cluster.backend(link.backend).1.hang_path(READ_THROUGH);
    link.client.send(10);

    assert!(link.client.is_reset_within(WITH_A_SILENT_WITNESS));
    assert_ne!(cluster.session().backend, link.backend);
}
