//! hawser lacks something that RKE2 or k3s has. The built-in balancer serves, and hawser says why
//! the node is unprotected. When the fault is repaired, hawser takes over with no restart.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::time::Duration;

use hawser_e2e::DnsFault;
use hawser_rig::{Validity, WAIT_TIMEOUT};

use crate::node::{K3S_AGENT, Kind, RKE2_AGENT, RKE2_CONTROL_PLANE};
use crate::parallel::each;
use crate::reports;
use crate::twins::{SERVER_NAME, Twins};

const LOGIN_USER: u32 = 1000;
/// This is long enough for hawser to read the node's files again, and to repeat its probes.
const WATCHED_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
enum Start {
    OnARunningNode,
    /// hawser is alone on the ports at first, and so takes them without proof.
    AtBoot,
}

fn start_hawser(twins: &mut Twins, start: Start) {
    match start {
        Start::OnARunningNode => twins.with.start_hawser(),
        Start::AtBoot => {
            twins.stop_services();
            twins.with.start_hawser();
            twins.start_services();
        }
    }
}

#[track_caller]
fn assert_builtin_serves_and_hawser_says(twins: &mut Twins, cause: &str) {
    // The connections that hawser accepted while it was alone stay with it.
    twins.run_until("the built-in balancer to serve", 2 * WAIT_TIMEOUT, |twins, round| {
        let mut new = round.iter().filter(|request| request.with.is_new_connection);
        twins.all_succeed(round) && new.all(|request| request.with.is_through_builtin)
    });
    twins.run_until(&format!("the status to name {cause:?}"), WAIT_TIMEOUT, |twins, _| {
        reports::unprotected_by(&twins.with, cause).is_some()
    });
    let joins = twins.with.hawser().events_named("listening").len();
    reports::assert_all_say_unprotected(&twins.with, cause);
    twins.run_for(WATCHED_FOR);
    assert_eq!(twins.with.hawser().events_named("listening").len(), joins, "hawser stays away");
    twins.assert_nothing_reclaimed();
}

/// Gives each server a certificate for `name`, or for its own address.
fn certify_servers(twins: &Twins, name: Option<&str>) {
    let info = &twins.cluster.info;
    for server in &twins.cluster.servers {
        let address = server.host.ip().to_string();
        let name = name.unwrap_or(&address);
        info.pki.certify(&server.apiserver, name, Validity::current());
        info.pki.certify(&server.supervisor, name, Validity::current());
        info.etcd_pki.certify(&server.etcd, name, Validity::current());
    }
}

/// The node's own clients verify the loopback address, so a certificate for it alone suits them.
#[test]
#[ignore = "needs root, ip and nft"]
fn it_cannot_verify_the_servers() {
    let cases = [
        (RKE2_AGENT, Start::OnARunningNode),
        (K3S_AGENT, Start::OnARunningNode),
        (RKE2_CONTROL_PLANE, Start::OnARunningNode),
        (RKE2_AGENT, Start::AtBoot),
    ];
    each(cases, |(kind, start)| {
        let mut twins = Twins::running(kind);
        certify_servers(&twins, Some("127.0.0.1"));
        start_hawser(&mut twins, start);
        assert_builtin_serves_and_hawser_says(&mut twins, "certificate");
        certify_servers(&twins, None);
        twins.reclaim_now();
    });
}

/// The built-in balancer has discovered no server, or else hawser would use its list.
#[test]
#[ignore = "needs root, ip and nft"]
fn it_cannot_resolve_server() {
    let cases = [
        (RKE2_AGENT, DnsFault::NoSuchName, Start::OnARunningNode),
        (K3S_AGENT, DnsFault::Silence, Start::OnARunningNode),
        (K3S_AGENT, DnsFault::ServerFailure, Start::AtBoot),
    ];
    each(cases, |(kind, fault, start)| {
        let mut twins = Twins::installed(kind);
        twins.discovers = false;
        let ip = twins.cluster.ip(0);
        twins.on_both(|node| {
            node.resolve_for_builtin_only(SERVER_NAME, ip);
            node.dns.set_fault(Some(fault));
        });
        twins.start_services();
        twins.run_until_all_succeed();
        start_hawser(&mut twins, start);
        assert_builtin_serves_and_hawser_says(&mut twins, SERVER_NAME);
        twins.on_both(|node| node.dns.set_fault(None));
        twins.reclaim_now();
    });
}

/// Makes `path` readable by `owner` alone.
fn set_owner(twins: &mut Twins, path: &str, owner: u32) {
    twins.on_both(|node| {
        let path = node.files.path(path);
        fs::set_permissions(&path, Permissions::from_mode(0o700)).unwrap();
        chown(&path, Some(owner), None).unwrap();
    });
}

fn start_without_file(kind: Kind, path: &str, start: Start) -> Twins {
    let mut twins = Twins::running(kind);
    set_owner(&mut twins, path, LOGIN_USER);
    start_hawser(&mut twins, start);
    assert_builtin_serves_and_hawser_says(&mut twins, path);
    twins
}

#[test]
#[ignore = "needs root, ip and nft"]
fn it_cannot_read_a_file() {
    let cases = [
        (RKE2_AGENT, "/etc/rancher/rke2/config.yaml", Start::AtBoot),
        (RKE2_AGENT, "/var/lib/rancher/rke2/agent", Start::OnARunningNode),
        (K3S_AGENT, "/var/lib/rancher/k3s/agent/server-ca.crt", Start::OnARunningNode),
        (K3S_AGENT, "/var/lib/rancher/k3s/agent/client-kubelet.key", Start::AtBoot),
        (RKE2_CONTROL_PLANE, "/var/lib/rancher/rke2/server/tls/etcd", Start::OnARunningNode),
    ];
    each(cases, |(kind, path, start)| {
        let mut twins = start_without_file(kind, path, start);
        set_owner(&mut twins, path, 0);
        twins.reclaim_now();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn it_cannot_read_a_file_and_the_server_in_use_dies() {
    let path = "/var/lib/rancher/rke2/agent/client-kubelet.key";
    let mut twins = start_without_file(RKE2_AGENT, path, Start::OnARunningNode);
    twins.kill_server(0);
    assert_builtin_serves_and_hawser_says(&mut twins, path);
    set_owner(&mut twins, path, 0);
    twins.reclaim_now();
}
