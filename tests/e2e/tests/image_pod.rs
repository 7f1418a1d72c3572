//! The image from `deploy/image`, as the shipped static pod under a real kubelet. `deploy/test` runs
//! this, because the image needs a static release build.

use std::path::Path;
use std::{env, fs};

use hawser_rig::kube::{Containerd, ControlPlane, Fault, RealNode};
use hawser_rig::{Confinement, WAIT_TIMEOUT, hawser_binary, wait_for, wait_until};
use serde_json::Value;

const NODE: &str = "worker";

fn shipped(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy").join(name))
        .unwrap()
}

/// Follows `docs/kubernetes.md`, on a node that has kubeadm's files.
fn install_pod(plane: &ControlPlane, host: &Confinement) {
    let identity = plane.node_user(NODE).identity;
    host.write("/etc/kubernetes/pki/ca.crt", &plane.ca.pem());
    let pem = format!("{}{}", identity.cert_pem, identity.key_pem);
    host.write("/var/lib/kubelet/pki/kubelet-client-current.pem", &pem);

    host.shell(
        "ctr --namespace k8s.io images import --snapshotter native /usr/local/bin/image.tar",
    );
    host.write("/etc/hawser/kubeconfig", &shipped("kubeconfig"));
    host.write("/var/lib/kubelet/seccomp/hawser.json", &shipped("seccomp.json"));
    let example = "10.0.0.1:6443,10.0.0.2:6443,10.0.0.3:6443";
    let manifest = shipped("pod.yaml").replace(example, &plane.addresses()[0].to_string());
    host.write("/etc/kubernetes/hawser.yaml", &manifest);
    host.shell("mv /etc/kubernetes/hawser.yaml /etc/kubernetes/manifests/");
}

#[test]
#[ignore = "needs deploy/test"]
fn the_kubelet_starts_the_pod_registers_through_it_and_outlasts_a_server_that_loses_etcd() {
    let plane = ControlPlane::start();
    plane.wait_until_all_listed();
    let mut programs = Confinement::programs(&Containerd::PROGRAMS);
    programs.extend(Confinement::programs(&RealNode::PROGRAMS));
    programs.push(("hawser", hawser_binary().to_owned()));
    programs.push(("image.tar", env::var_os("HAWSER_IMAGE").expect("HAWSER_IMAGE").into()));
    let host = Confinement::new(&plane.network, NODE, &programs);
    host.shell("mkdir -p /etc/kubernetes/manifests");
    let _node = RealNode::start(&plane, &host);
    install_pod(&plane, &host);

    let backends = wait_for("the pod to serve the kubelet", 6 * WAIT_TIMEOUT, || {
        let output = host.command("hawser").args(["status", "--json"]).output().unwrap();
        let status: Value = serde_json::from_slice(&output.stdout).ok()?;
        assert_eq!((&status["pid"], &status["driver"]), (&1.into(), &"uring".into()));
        let backends = status["services"][0]["backends"].as_array()?.clone();
        let ready = backends.iter().filter(|backend| backend["state"] == "ready");
        (ready.count() == 3 && status["connections"].as_u64() >= Some(2)).then_some(backends)
    });
    let get = |server: usize, path: &str| {
        let reply = plane.connect(&plane.admin, plane.addresses()[server]).get(path).unwrap();
        if reply.status == 404 { Value::Null } else { reply.json() }
    };
    let pod_path = format!("/api/v1/namespaces/kube-system/pods/hawser-{NODE}");
    wait_until("the mirror pod to run", 6 * WAIT_TIMEOUT, || {
        get(0, &pod_path)["status"]["containerStatuses"][0]["ready"] == true
    });

    // Clients that came before the list was known may be on another server than the later ones.
    let busiest = backends.iter().max_by_key(|backend| backend["connections"].as_u64()).unwrap();
    let is_busiest = |address: &_| busiest["address"] == format!("{address}");
    let broken = plane.addresses().iter().position(is_busiest).unwrap();
    let healthy = (broken + 1) % 3;
    plane.servers[broken].inject_fault(Fault::LostEtcd);
    let evicted = format!("{} evicted", plane.addresses()[broken]);
    wait_until("the eviction", WAIT_TIMEOUT, || host.shell("hawser events").contains(&evicted));
    println!("{}", host.shell("hawser status"));
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{NODE}");
    let before = get(healthy, &lease)["spec"]["renewTime"].clone();
    wait_until("a renewal", WAIT_TIMEOUT, || get(healthy, &lease)["spec"]["renewTime"] != before);

    assert_eq!(get(healthy, &pod_path)["status"]["containerStatuses"][0]["restartCount"], 0);
    assert!(host.shell("cat /var/lib/hawser/events-*").contains("started"));
}
