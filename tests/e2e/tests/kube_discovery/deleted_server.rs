//! A server is removed from the cluster. Its etcd member stops, but its apiserver keeps running.

use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::Pki;
use hawser_rig::kube::{ControlPlane, Etcd, Kubelet};
use hawser_rig::{Event, Hawser, WAIT_TIMEOUT, wait_until};
use tempfile::TempDir;

use crate::helpers::hawser_with_discovery;
use crate::server_lists::{self, DEFAULT};
use crate::vip::Vip;

const CACHED_ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints/kubernetes?resourceVersion=0";
const LISTEN: &str = "127.0.0.1:6443";
const NODES_MAX: usize = 24;
/// Long enough that the new node, which has no other server to ask, would have accepted the stale
/// list if it ever did.
const STALE_LIST_WAIT: Duration = Duration::from_secs(10);
const MINUTE: Duration = Duration::from_secs(60);

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn a_deleted_server_is_left_and_not_believed_even_from_behind_a_vip() {
    let plane = ControlPlane::stacked(Etcd::DEFAULT_ELECTION_TIMEOUT);
    let deleted = (plane.etcd.leader() + 1) % 3;
    let others = [1, 2].map(|offset| (deleted + offset) % 3);
    let address = plane.servers[deleted].address();
    let before = server_lists::of(&plane, 0..3);
    let after = server_lists::of(&plane, others);

    // Every node joined through the server that will be deleted, as real nodes join through the
    // first server.
    let user = plane.user("system:kube-proxy", None);
    let node = |name: &str| hawser_with_discovery(&plane.node, name, &user.kubeconfig, address);
    let state = TempDir::new().unwrap();
    let with_state_dir =
        || node("node").args(["--listen", LISTEN, "--state-dir"]).arg(state.path());
    let rebooting = with_state_dir().start();
    server_lists::wait_until_in_use(&rebooting, DEFAULT, &before);
    // Each node chooses one server for its client and one to watch for the list. Nodes are added
    // until there are clients on and off the server to be deleted, and one node watches it.
    let mut nodes = Vec::new();
    let mut kubelets: Vec<(usize, Kubelet)> = Vec::new();
    while !(kubelets.iter().any(|(server, _)| *server == deleted)
        && kubelets.iter().any(|(server, _)| *server != deleted)
        && is_watched_for_the_list(&plane, deleted))
    {
        assert!(nodes.len() < NODES_MAX, "the nodes all choose alike");
        let name = format!("node-{}", nodes.len());
        let hawser = node(&name).start();
        server_lists::wait_until_in_use(&hawser, DEFAULT, &before);
        let kubelet = Kubelet::spawn(&plane, &name, hawser.address(), 10 * Kubelet::INTERVAL);
        kubelets.push((kubelet.wait_until_served_since(Instant::now()), kubelet));
        nodes.push(hawser);
    }
    let behind_vip = BehindVip::boot(&plane, deleted, others[0]);

    let start = Instant::now();
    plane.etcd.remove_member(deleted);
    for (server, kubelet) in &kubelets {
        if *server == deleted {
            kubelet.wait_until_served_by_other_than(deleted);
        }
    }
    for hawser in nodes.iter().chain([&rebooting]) {
        server_lists::wait_until_accepted(hawser, DEFAULT, &after);
    }
    let histories =
        || -> Vec<_> { nodes.iter().map(|node| server_lists::accepted(node, DEFAULT)).collect() };
    let histories_so_far = histories();

    server_lists::wait_until_saved(state.path(), DEFAULT, rebooting.address().port(), &after);
    rebooting.stop();
    let rebooted = with_state_dir().start();
    let newcomer = node("newcomer").start();
    server_lists::wait_until_in_use(&rebooted, DEFAULT, &after);
    assert_ne!(plane.server_behind(rebooted.address()), deleted);
    newcomer.wait_for_state(address, "not-ready", WAIT_TIMEOUT);

    thread::sleep(STALE_LIST_WAIT);
    behind_vip.assert_moves_within_a_minute_of(start, deleted);

    let stale = plane.connect(&plane.admin, address).get(CACHED_ENDPOINTS).unwrap().json();
    let stale = stale["subsets"][0]["addresses"].as_array().unwrap();
    assert_eq!(stale.len(), 3, "the deleted server has no stale list to offer");
    assert_eq!(server_lists::accepted(&newcomer, DEFAULT), []);
    assert_eq!(server_lists::accepted(&rebooted, DEFAULT), [after]);
    assert_eq!(histories(), histories_so_far);
    for (server, kubelet) in &kubelets {
        assert_ne!(kubelet.wait_until_served_since(Instant::now()), deleted);
        assert_eq!(kubelet.resets(), usize::from(*server == deleted), "the client of {server}");
    }
}

/// Returns whether a hawser watches the EndpointSlice on `server`. The apiserver's own informers
/// watch whole collections, which the metric counts under another scope.
fn is_watched_for_the_list(plane: &ControlPlane, server: usize) -> bool {
    let mut admin = plane.connect(&plane.admin, plane.servers[server].address());
    admin.get("/metrics").unwrap().body.lines().any(|line| {
        line.starts_with("apiserver_longrunning_requests")
            && line.contains(r#"resource="endpointslices",scope="resource""#)
            && !line.ends_with(" 0")
    })
}

/// A node whose client reached one server through a VIP, while its probes of the VIP reach another.
struct BehindVip {
    kubelet: Kubelet,
    hawser: Hawser,
    vip: Vip,
    _credentials: TempDir,
}

impl BehindVip {
    fn boot(plane: &ControlPlane, client_on: usize, probes_on: usize) -> Self {
        let vip = Vip::start(&plane.network.host(), plane.servers[probes_on].address());
        // Without a certificate hawser cannot discover any server, so the client must use the VIP.
        let credentials = TempDir::new().unwrap();
        let write = |name, text: &str| fs::write(credentials.path().join(name), text).unwrap();
        write("kubeconfig", &Pki::kubeconfig_with_files(vip.address, ""));
        write("ca.crt", &plane.ca.pem());
        let kubeconfig = credentials.path().join("kubeconfig");
        let hawser =
            hawser_with_discovery(&plane.node, "behind-vip", &kubeconfig, vip.address).start();

        // A probe may take the diverted connection before the client does, so this retries.
        let kubelet = (0..10).find_map(|_| {
            vip.divert_one_to(plane.servers[client_on].address());
            let kubelet = Kubelet::spawn(plane, "vip", hawser.address(), 10 * Kubelet::INTERVAL);
            (kubelet.wait_until_served_since(Instant::now()) == client_on).then_some(kubelet)
        });
        let kubelet = kubelet.expect("a client on the chosen server");
        let identity = plane.node_user("behind-vip").identity;
        write("client.crt", &identity.cert_pem);
        write("client.key", &identity.key_pem);
        hawser.wait_for_state(vip.address, "ready", WAIT_TIMEOUT);
        Self { kubelet, hawser, vip, _credentials: credentials }
    }

    fn assert_moves_within_a_minute_of(&self, fault: Instant, server: usize) {
        let timeout = (MINUTE + WAIT_TIMEOUT).saturating_sub(fault.elapsed());
        wait_until("the client behind the VIP to move", timeout, || {
            self.kubelet.served_by().is_some_and(|now| now != server)
        });
        println!(
            "behind the VIP: cut off for {:.1?}",
            self.kubelet.renewals().longest_gap_since(fault)
        );
        let evictions = self.hawser.events_named("evicted");
        let is_for_being_a_vip = |event: &Event| {
            event.is_about("evicted", self.vip.address) && event.text("reason").contains("VIP")
        };
        assert!(
            evictions.iter().any(is_for_being_a_vip),
            "the probes saw the fault: {evictions:?}"
        );
        assert_eq!(self.kubelet.resets(), 1);
    }
}
