//! A Node turns NotReady when its apiserver loses etcd, unless hawser moves it. A real
//! kube-controller-manager decides.

use std::thread;
use std::time::Duration;

use hawser_rig::kube::{Balancer, ControlPlane, Fault, Kubelet};
use hawser_rig::{Driver, WAIT_TIMEOUT, wait_until};
use serde_json::json;

/// The default of Kubernetes is 50 s. On a loaded machine a server looks slow, and rule 4 of
/// `docs/health.md` then gives it up to 26 s. This period also covers the hint before that time, and
/// the renewals on both sides of it.
const GRACE_PERIOD: Duration = Duration::from_secs(32);

#[test]
#[ignore = "needs root, Kubernetes, etcd and nginx"]
fn losing_etcd_turns_a_node_not_ready_behind_nginx_but_not_behind_hawser() {
    let plane = ControlPlane::start();
    let hawser = plane.hawser(Driver::Uring, &plane.node_user("behind-hawser")).start();
    plane.wait_until_all_ready(&hawser);
    let nginx = Balancer::plain_nginx(&plane.node, &plane.addresses());
    let behind_hawser = Kubelet::start(&plane, "behind-hawser", hawser.address());
    let zombie = behind_hawser.connected_to().unwrap();
    let behind_nginx =
        Kubelet::start_on(&plane, "behind-nginx", nginx.address, zombie, Kubelet::INTERVAL);

    let healthy = (zombie + 1) % 3;
    let mut admin = plane.connect(&plane.admin, plane.servers[healthy].address());
    for name in ["behind-hawser", "behind-nginx"] {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let node = json!({"metadata": {"name": name}, "status": status});
        admin.request("POST", "/api/v1/nodes", Some(&node)).unwrap().json();
    }
    // Nothing in this test sets the condition back to Ready, so a Node that is Ready has never been
    // NotReady.
    let mut is_ready = |name: &str| {
        let node = admin.get(&format!("/api/v1/nodes/{name}")).unwrap().json();
        let conditions = node["status"]["conditions"].as_array().unwrap();
        conditions
            .iter()
            .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
    };
    let controller = plane.node_controller(healthy, GRACE_PERIOD);
    controller.wait_until_ready(|| controller.log().matches("observed a new Node").count() == 2);
    assert!(is_ready("behind-hawser") && is_ready("behind-nginx"));

    plane.servers[zombie].inject_fault(Fault::LostEtcd);
    wait_until("the Node behind nginx to turn NotReady", GRACE_PERIOD + WAIT_TIMEOUT, || {
        !is_ready("behind-nginx")
    });
    assert_eq!(behind_nginx.connected_to(), Some(zombie));
    // Both Leases stopped being renewed at the same time. Had hawser not failed over, the
    // controller would mark its Node within the next few passes.
    thread::sleep(Duration::from_secs(5));
    assert!(is_ready("behind-hawser"));
    behind_hawser.wait_until_served_by_other_than(zombie);
}
