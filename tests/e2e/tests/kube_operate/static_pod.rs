//! The static pod: the apiserver accepts its manifest, and its command works with only the pod's
//! volumes and privileges.

use std::fs;
use std::path::Path;

use hawser_e2e::after_mounts;
use hawser_rig::kube::{ControlPlane, Fault};
use hawser_rig::{Daemon, WAIT_TIMEOUT, hawser_binary, run, wait_until};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Has the apiserver validate the mirror pod that a kubelet would create from the manifest.
fn admitted_pod(plane: &ControlPlane) -> Value {
    let manifest = fs::read_to_string(format!("{DEPLOY}/pod.yaml")).unwrap();
    let mut pod: Value = serde_saphyr::from_str(&manifest).unwrap();
    pod["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "hash"});
    pod["spec"]["nodeName"] = json!("worker");
    let file = NamedTempFile::with_suffix(".json").unwrap();
    fs::write(&file, pod.to_string()).unwrap();
    let mut kubectl = plane.admin.kubectl(&plane.node, plane.addresses()[0]);
    kubectl.args(["create", "--validate=strict", "--warnings-as-errors", "--output=json"]);
    serde_json::from_str(&run(kubectl.arg("--filename").arg(file.path()))).unwrap()
}

/// Returns shell commands that empty `/etc` and `/var/lib`, and mount the pod's volumes there from
/// the files under `node`.
fn mounts(spec: &Value, node: &Path) -> String {
    let mut script = "mount -n -t tmpfs none /etc; mount -n -t tmpfs none /var/lib\n".to_owned();
    for mount in spec["containers"][0]["volumeMounts"].as_array().unwrap() {
        let volumes = spec["volumes"].as_array().unwrap();
        let volume = &volumes.iter().find(|it| it["name"] == mount["name"]).unwrap()["hostPath"];
        let source = node.join(&text(&volume["path"])[1..]);
        let target = text(&mount["mountPath"]);
        if volume["type"] == "File" {
            script += &format!("install -D /dev/null {target}\n");
        } else {
            fs::create_dir_all(&source).unwrap();
            script += &format!("mkdir -p {target}\n");
        }
        let access = if mount["readOnly"] == true { "ro" } else { "rw" };
        script += &format!("mount -n -o bind,{access} '{}' {target}\n", source.display());
    }
    script
}

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn the_static_pod_is_admitted_and_its_command_discovers_relays_and_fails_over() {
    let plane = ControlPlane::start();
    let spec = &admitted_pod(&plane)["spec"];
    let container = &spec["containers"][0];
    assert_eq!(container["image"], concat!("hawser:", env!("CARGO_PKG_VERSION")));

    let node = TempDir::new().unwrap();
    let kubelet = plane.node_user("worker");
    let identity = format!("{}{}", kubelet.identity.cert_pem, kubelet.identity.key_pem);
    for (path, contents) in [
        ("etc/hawser/kubeconfig", fs::read_to_string(format!("{DEPLOY}/kubeconfig")).unwrap()),
        ("etc/kubernetes/pki/ca.crt", plane.ca.pem()),
        ("var/lib/kubelet/pki/kubelet-client-current.pem", identity),
    ] {
        let path = node.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    let mut pod = after_mounts(&plane.node, &mounts(spec, node.path()), "unshare");
    pod.args(["--pid", "--fork", "--kill-child", "--mount-proc", "setpriv"]);
    pod.args(["--bounding-set=-all", "--inh-caps=-all", env!("CARGO_BIN_EXE_confine")]);
    pod.arg(format!("{DEPLOY}/seccomp.json")).arg(hawser_binary());
    let arguments = container["args"].as_array().unwrap().iter().map(text);
    pod.args(arguments.filter(|argument| !argument.starts_with("--backend=")));
    pod.arg(format!("--backend={}", plane.addresses()[0]));
    let pod = Daemon::spawn("the pod's command", pod);

    pod.wait_until_ready(|| {
        let status = plane.node.command(hawser_binary()).args(["status", "--json"]).output();
        let status: Value = serde_json::from_slice(&status.unwrap().stdout).unwrap_or_default();
        let backends = status["services"][0]["backends"].as_array().into_iter().flatten();
        status["driver"] == "uring" && backends.filter(|it| it["state"] == "ready").count() == 3
    });
    let state = node.path().join("var/lib/hawser/default-6443.json");
    wait_until("the state file", WAIT_TIMEOUT, || state.exists());
    let probe = &container["livenessProbe"]["httpGet"];
    let metrics = format!("--server=http://{}:{}", text(&probe["host"]), probe["port"]);
    let mut liveness = kubelet.kubectl(&plane.node, plane.addresses()[0]);
    run(liveness.args([&metrics, "get", "--raw", text(&probe["path"])]));

    let listener = "127.0.0.1:6443".parse().unwrap();
    let first = plane.server_behind(listener);
    let _open = plane.connect(&kubelet, listener);
    let evicted = format!("{} evicted", plane.addresses()[first]);
    plane.servers[first].inject_fault(Fault::Freeze);
    wait_until("the eviction", WAIT_TIMEOUT, || pod.log().contains(&evicted));
    assert_ne!(plane.server_behind(listener), first);
}
