//! Every server is replaced, one by one, while nodes are busy, cut off or switched off.

use std::time::Instant;

use hawser_e2e::KUBERNETES_SERVICE;
use hawser_rig::kube::{ControlPlane, Fault, Kubelet, User};
use hawser_rig::{Hawser, Host, Https, WAIT_TIMEOUT, wait_until};
use tempfile::TempDir;

use crate::helpers::hawser_with_discovery;
use crate::load::Load;
use crate::server_lists::{self, DEFAULT, List};
use crate::vip::Vip;

const LISTEN: &str = "127.0.0.1:6443";

/// A node whose only configured backend is the VIP.
struct Node {
    hawser: Hawser,
    host: Host,
    state: TempDir,
    _user: User,
}

impl Node {
    fn start(plane: &ControlPlane, vip: &Vip, host: Host, state: TempDir, balance: &str) -> Self {
        let user = plane.user("system:kube-proxy", None);
        let hawser = hawser_with_discovery(&host, "node", &user.kubeconfig, vip.address)
            .args(["--listen", LISTEN, "--balance", balance, "--state-dir"])
            .arg(state.path())
            .start();
        Self { hawser, host, state, _user: user }
    }

    #[track_caller]
    fn wait_for_list(&self, list: &List) {
        server_lists::wait_until_in_use(&self.hawser, DEFAULT, list);
        server_lists::wait_until_saved(
            self.state.path(),
            DEFAULT,
            self.hawser.address().port(),
            list,
        );
    }
}

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn replacing_every_server_hangs_no_connection_and_strands_no_node() {
    let mut plane = ControlPlane::start();
    let vip = Vip::start(&plane.network.host(), plane.servers[0].address());
    let start = |host, balance| Node::start(&plane, &vip, host, TempDir::new().unwrap(), balance);
    // The busy node spreads its connections, so that every server has some when it is replaced.
    let busy = start(plane.node.clone(), "least-connections");
    let cut_off = start(plane.network.host(), "affinity");
    let switched_off = start(plane.network.host(), "affinity");
    let old = server_lists::of(&plane, 0..3);
    for node in [&busy, &cut_off, &switched_off] {
        node.wait_for_list(&old);
    }
    cut_off.host.power_off();
    switched_off.hawser.kill();

    let kubelets = Kubelet::on_each_server(&plane, "busy", busy.hawser.address());
    let load = Load::start(&busy.host, busy.hawser.address(), &plane.admin);
    let began = Instant::now();
    for (server, end) in [Fault::PowerOff, Fault::Crash, Fault::PowerOff].into_iter().enumerate() {
        let new = plane.add_server(plane.network.host(), plane.etcd.members[0].address(), &[]);
        plane.wait_for_server(new);
        busy.hawser.wait_for_state(
            plane.servers[new].address(),
            "ready",
            server_lists::DISCOVERY_TIMEOUT,
        );
        vip.point_at(plane.servers[new].address());
        plane.servers[server].inject_fault(end);
        // Killing a powered-off server's process changes nothing for its clients, and saves CPU
        // time.
        plane.servers[server].daemon.kill();
        let ended = Instant::now();
        wait_until("every Lease to be renewed again", WAIT_TIMEOUT, || {
            // One renewal may already have been in flight, so two are required.
            kubelets.iter().all(|kubelet| kubelet.renewals().count_since(ended) > 1)
        });
    }
    let new = server_lists::of(&plane, 3..6);
    busy.wait_for_list(&new);
    let counts = load.stop();
    let gaps = kubelets.iter().map(|kubelet| kubelet.renewals().longest_gap_since(began));
    println!("{counts:?}; the longest gap in renewals was {:.2?}", gaps.max().unwrap());
    assert_eq!(counts.hung, 0, "{counts:?}");
    assert!(counts.served > 10 * counts.failed, "{counts:?}");

    assert_eq!(server_lists::accepted(&cut_off.hawser, DEFAULT).last(), Some(&old));
    cut_off.host.heal();
    let rebooted = Node::start(&plane, &vip, switched_off.host, switched_off.state, "affinity");
    for node in [cut_off, rebooted] {
        let connect = || Https::connect(&node.host, node.hawser.address(), &plane.admin.tls);
        wait_until("a node that knows only dead servers to be served", WAIT_TIMEOUT, || {
            connect()
                .and_then(|mut c| c.get(KUBERNETES_SERVICE))
                .is_ok_and(|reply| reply.is_success())
        });
        node.wait_for_list(&new);
    }
}
