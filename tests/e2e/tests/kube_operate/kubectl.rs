//! Real kubectl through io_uring workers to real apiservers.

use std::fs;
use std::iter::repeat_with;

use hawser_rig::kube::ControlPlane;
use hawser_rig::{Daemon, Driver, Hawser, WAIT_TIMEOUT, run, wait_until};
use serde_json::{Value, json};

const LISTEN: &str = "127.0.0.1:6443";
const CONFIG_MAPS: usize = 24;
const CONFIG_MAP_BYTES: usize = 900_000;

fn start_hawser(plane: &ControlPlane) -> Hawser {
    let hawser = Hawser::builder(Driver::Uring)
        .in_host(&plane.node)
        .args(["--listen", LISTEN, "--kubeconfig"])
        .arg(&plane.admin.inline_kubeconfig)
        .backends(plane.addresses())
        .start();
    plane.wait_until_all_ready(&hawser);
    hawser
}

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn kubectl_applies_lists_and_watches() {
    let plane = ControlPlane::start();
    let hawser = start_hawser(&plane);
    let kubectl = |arguments: &str| {
        let mut kubectl = plane.admin.kubectl(&plane.node, LISTEN.parse().unwrap());
        kubectl.args(arguments.split(' '));
        kubectl
    };

    let config_map = |index| {
        let noise: String = repeat_with(fastrand::alphanumeric).take(CONFIG_MAP_BYTES).collect();
        let metadata = json!({"name": format!("bulk-{index:02}"), "labels": {"kind": "bulk"}});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"noise": noise}})
    };
    let sent: Vec<Value> = (0..CONFIG_MAPS).map(config_map).collect();
    let manifest = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    fs::write(&manifest, json!({"apiVersion": "v1", "kind": "List", "items": sent}).to_string())
        .unwrap();
    // The apply is server-side, because a client-side apply copies the object into an annotation of
    // limited size.
    run(kubectl("apply --server-side --filename").arg(manifest.path()));

    // hawser is restarted, so that its byte counts leave out the upload.
    assert!(hawser.stop().success());
    let hawser = start_hawser(&plane);
    let listing = run(&mut kubectl(
        "get configmaps --selector=kind=bulk --output=json --disable-compression",
    ));
    assert!(listing.len() > 20 << 20, "only {} bytes were listed", listing.len());
    let listed: Value = serde_json::from_str(&listing).unwrap();
    for (index, sent) in sent.iter().enumerate() {
        assert!(listed["items"][index]["data"] == sent["data"], "ConfigMap {index} differs");
    }

    run(&mut kubectl("create configmap watched"));
    let watch = "get configmap watched --watch --output-watch-events --label-columns=step";
    let watch = Daemon::spawn("kubectl watch", kubectl(watch));
    for (change, event) in [
        (None, "ADDED"),
        (Some("label configmap watched step=labelled"), "MODIFIED"),
        (Some("delete configmap watched"), "DELETED"),
    ] {
        if let Some(change) = change {
            run(&mut kubectl(change));
        }
        wait_until(&format!("the watch to show {event}"), WAIT_TIMEOUT, || {
            watch.log().contains(event)
        });
    }
    drop(watch);

    assert!(hawser.stop().success());
    let workers = hawser.events_named("worker_stopped");
    let total = |field| workers.iter().map(|worker| worker.number(field)).sum::<u64>();
    let spliced = total("spliced_bytes");
    let copied = total("copied_bytes");
    println!("spliced {spliced} bytes and copied {copied}");
    // How much is spliced depends on how far the sender gets ahead of the worker, which the
    // scheduler decides.
    assert!(spliced > 4 << 20, "bulk was not spliced: {spliced} bytes against {copied} copied");
}
