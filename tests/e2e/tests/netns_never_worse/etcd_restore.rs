//! etcd is restored from a snapshot on one member, while the other two keep their old quorum.
//!
//! RKE2's etcd is a static pod, which outlives `systemctl stop rke2-server`. So the members that are
//! to be discarded go on serving, and only their stopped supervisors show it.

use std::time::Duration;

use hawser_e2e::EtcdCluster;
use hawser_rig::WAIT_TIMEOUT;

use crate::cluster::new_etcd_id;
use crate::node::{K3S_CONTROL_PLANE, RKE2_CONTROL_PLANE};
use crate::parallel::each;
use crate::twins::Twins;

/// The built-in balancer notices within this time that the supervisors have stopped.
const RESTORE_TAKES: Duration = Duration::from_secs(8);
/// This is longer than the interval at which hawser asks the members for their list.
const WATCHED_FOR: Duration = Duration::from_secs(13);

/// Stops every supervisor, and restores one member as a cluster of its own. Returns its new ID.
fn restore(twins: &mut Twins, member: usize) -> u64 {
    for server in 0..3 {
        twins.cluster.supervisor(server).kill();
    }
    twins.kill_server(member);
    twins.run_for(RESTORE_TAKES);

    let id = new_etcd_id();
    let ip = twins.cluster.ip(member);
    let host = twins.cluster.servers[member].host.clone();
    let etcd = &mut twins.cluster.servers[member].etcd;
    etcd.set_etcd(EtcdCluster { id, members: vec![etcd.address], has_quorum: true });
    host.enter(|| etcd.listen());
    let supervisor = twins.cluster.supervisor(member);
    host.enter(|| supervisor.listen());
    twins.wrong_servers = twins.cluster.info.etcd_members.clone();
    twins.wrong_servers.retain(|&other| other != ip);
    twins.cluster.info.etcd_members = vec![ip];
    id
}

/// etcd's own tools print a cluster's ID in hexadecimal.
fn run_until_log_names_both_clusters(twins: &mut Twins, restored_id: u64) {
    let ids = [twins.cluster.etcd_id, restored_id].map(|id| format!("{id:x}"));
    twins.run_until("a line that names both clusters", WAIT_TIMEOUT, |twins, _| {
        let events = twins.with.hawser().events();
        events.iter().any(|event| ids.iter().all(|id| event.line.contains(id)))
    });
}

fn assert_stays_with_restored_member(twins: &mut Twins) {
    twins.run_for(WATCHED_FOR);
    twins.reclaim_now();
}

/// hawser prefers the same member in each case, so it is on a discarded one in two of three. The
/// first member is the one that `server` names.
#[test]
#[ignore = "needs root, ip and nft"]
fn a_control_plane_only_node_uses_the_restored_member() {
    let cases = [
        (RKE2_CONTROL_PLANE, 0),
        (RKE2_CONTROL_PLANE, 1),
        (RKE2_CONTROL_PLANE, 2),
        (K3S_CONTROL_PLANE, 0),
    ];
    each(cases, |(kind, member)| {
        let mut twins = Twins::protected(kind);
        let id = restore(&mut twins, member);
        // Each balancer learns of the restore from its own next probe, and uses the old data until
        // then. From that probe on, hawser must send no new connection there.
        twins.is_converging = true;
        run_until_log_names_both_clusters(&mut twins, id);
        twins.forbids_wrong_servers = true;
        twins.run_until_all_succeed();
        twins.is_converging = false;
        assert_stays_with_restored_member(&mut twins);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn it_does_so_if_hawser_was_down_during_the_restore() {
    each([0, 1], |member| {
        let mut twins = Twins::protected(RKE2_CONTROL_PLANE);
        twins.kill_hawser();
        let id = restore(&mut twins, member);
        twins.run_until_all_succeed();
        twins.forbids_wrong_servers = true;
        twins.with.start_hawser();
        run_until_log_names_both_clusters(&mut twins, id);
        assert_stays_with_restored_member(&mut twins);
    });
}
