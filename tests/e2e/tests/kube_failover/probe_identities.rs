//! The `apiserver` probe under identities with fewer and fewer rights.

use std::thread;
use std::time::Duration;

use hawser_rig::kube::{ControlPlane, Fault, Kubelet, User};
use hawser_rig::{Driver, Validity, WAIT_TIMEOUT};

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn every_identity_probes_quietly_and_leaves_a_bad_server() {
    let mut plane = ControlPlane::start();
    let users = [
        ("kubelet", plane.node_user("node")),
        ("kube-proxy", plane.user("system:kube-proxy", None)),
        ("no-rights", plane.user("nobody", None)),
    ];
    let errors = |plane: &ControlPlane| -> Vec<String> {
        plane.servers.iter().flat_map(|server| server.logged_errors()).collect()
    };
    let errors_at_start = errors(&plane);

    for fault in [Fault::Freeze, Fault::LostEtcd] {
        let nodes = users.each_ref().map(|(name, user)| {
            let hawser = plane.hawser(Driver::Uring, user).start();
            plane.wait_until_all_ready(&hawser);
            (Kubelet::start(&plane, name, hawser.address()), hawser)
        });
        if fault == Fault::Freeze {
            // This covers two readiness probes and a dozen heartbeats, before any fault adds errors
            // to the logs.
            thread::sleep(Duration::from_secs(12));
            let mut new_errors = errors(&plane);
            // The servers' own controllers race each other for a moment after starting.
            new_errors
                .retain(|line| !errors_at_start.contains(line) && !line.contains("controller.go"));
            assert_eq!(new_errors, [""; 0]);
        }

        let victim = nodes[0].0.connected_to().unwrap();
        for (kubelet, _) in &nodes {
            assert_eq!(kubelet.connected_to(), Some(victim), "one host name, so one server");
        }
        plane.servers[victim].inject_fault(fault);
        for (kubelet, hawser) in &nodes {
            kubelet.wait_until_served_by_other_than(victim);
            let warnings = hawser.events_named("credentials");
            assert!(warnings.is_empty(), "lacking a right is not bad credentials: {warnings:?}");
        }
        drop(nodes);
        plane.repair(victim);
    }
}

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn when_every_probe_gets_401_traffic_flows_and_a_dead_server_is_still_left() {
    let mut plane = ControlPlane::start();
    let expired =
        plane.ca.client("system:node:node", Some("system:nodes"), Validity::days(-60, -30));
    let user = User::new(&plane.ca, expired);
    assert_eq!(
        plane.connect(&user, plane.servers[0].address()).get("/readyz").unwrap().status,
        401
    );

    let hawser = plane.hawser(Driver::Uring, &user).start();
    let warning = hawser.wait_for_event("a warning", WAIT_TIMEOUT, |event| event.is("credentials"));
    assert_eq!(warning.text("level"), "WARN");
    assert!(
        ["401", "expired"].iter().any(|cause| warning.text("reason").contains(cause)),
        "{warning:?}"
    );
    let kubelet = Kubelet::start(&plane, "node", hawser.address());
    thread::sleep(Duration::from_secs(8));
    kubelet.assert_undisturbed();

    for fault in [Fault::PowerOff, Fault::Freeze] {
        let victim = kubelet.connected_to().unwrap();
        plane.servers[victim].inject_fault(fault);
        kubelet.wait_until_served_by_other_than(victim);
        plane.repair(victim);
    }
    assert_eq!(hawser.events_named("credentials").len(), 1, "one warning is enough");
}
