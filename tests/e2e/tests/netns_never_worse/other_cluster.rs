//! The node moves to another cluster, while its old one goes on running.

use std::time::Duration;
use std::{mem, thread};

use crate::cluster::Cluster;
use crate::node::{K3S_AGENT, Node, RKE2_AGENT, RKE2_CONTROL_PLANE};
use crate::parallel::each;
use crate::twins::{SERVER_NAME, Twins};

/// The time between two steps of an operator. hawser reads the node's files every 2 s, and cannot
/// act on a change sooner.
const PAUSE: Duration = Duration::from_secs(5);
/// This is long enough for hawser to read the files again and to probe every server that it knows.
const WATCHED_FOR: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hawser {
    KeepsRunning,
    /// It sees none of the changes happen, and starts with the old cluster in its state file.
    IsDownMeanwhile,
}

/// Starts the services, which now belong to `new`. Returns the old cluster, which must be kept.
fn start_in(twins: &mut Twins, new: Cluster) -> Cluster {
    let old = mem::replace(&mut twins.cluster, new);
    twins.wrong_servers = old.info.apiservers.clone();
    twins.forbids_wrong_servers = true;
    twins.start_services();
    old
}

/// hawser's state file must lead to the new cluster too, so this ends with a restart.
fn assert_stays_in_new_cluster(twins: &mut Twins) {
    twins.reclaim_now();
    twins.run_for(WATCHED_FOR);
    twins.kill_hawser();
    twins.with.start_hawser();
    twins.reclaim_now();
}

#[test]
#[ignore = "needs root, ip and nft"]
fn reinstalled_under_the_same_server_name() {
    let cases = [
        (RKE2_AGENT, Hawser::KeepsRunning),
        (K3S_AGENT, Hawser::KeepsRunning),
        (RKE2_CONTROL_PLANE, Hawser::KeepsRunning),
        (RKE2_AGENT, Hawser::IsDownMeanwhile),
        (K3S_AGENT, Hawser::IsDownMeanwhile),
    ];
    each(cases, |(kind, hawser)| {
        let mut twins = Twins::protected(kind);
        let new = Cluster::start(&twins.network, kind.0);
        if hawser == Hawser::IsDownMeanwhile {
            twins.kill_hawser();
        }
        twins.stop_services();
        twins.on_both(Node::uninstall);
        twins.point_name_at(new.ip(0));
        // An uninstalled node has no clients.
        thread::sleep(PAUSE);

        twins.on_both(|node| node.install(Some(SERVER_NAME)));
        if hawser == Hawser::IsDownMeanwhile {
            twins.with.start_hawser();
        }
        // hawser gets the time to take the ports while nothing else listens on them.
        twins.wrong_servers = twins.cluster.info.apiservers.clone();
        twins.forbids_wrong_servers = true;
        twins.run_for(PAUSE);
        let _old = start_in(&mut twins, new);
        assert_stays_in_new_cluster(&mut twins);
    });
}

/// Until its restart the service still belongs to the old cluster, and it keeps the old certificates
/// until the new cluster has answered.
#[test]
#[ignore = "needs root, ip and nft"]
fn server_is_edited_to_name_another_cluster() {
    let cases = [
        (RKE2_AGENT, Hawser::KeepsRunning),
        (K3S_AGENT, Hawser::KeepsRunning),
        (RKE2_CONTROL_PLANE, Hawser::KeepsRunning),
        (K3S_AGENT, Hawser::IsDownMeanwhile),
    ];
    each(cases, |(kind, hawser)| {
        let mut twins = Twins::protected(kind);
        let new = Cluster::start(&twins.network, kind.0);
        if hawser == Hawser::IsDownMeanwhile {
            twins.kill_hawser();
        }
        let server = new.ip(0).to_string();
        twins.on_both(|node| node.configure(Some(&server)));
        twins.wrong_servers = new.info.apiservers.clone();
        if hawser == Hawser::IsDownMeanwhile {
            twins.with.start_hawser();
        }
        twins.run_for(2 * PAUSE);

        twins.stop_services();
        let _old = start_in(&mut twins, new);
        assert_stays_in_new_cluster(&mut twins);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn server_is_edited_to_name_another_server_of_the_same_cluster() {
    each([RKE2_AGENT, K3S_AGENT], |kind| {
        let mut twins = Twins::protected(kind);
        let server = twins.cluster.ip(1).to_string();
        twins.on_both(|node| node.configure(Some(&server)));
        twins.run_for(PAUSE);
        twins.stop_services();
        twins.start_services();
        twins.reclaim_now();
    });
}
