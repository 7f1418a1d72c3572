//! A whole survey of a node whose files are the input.

use std::fs;
use std::path::{Component, Path};

use super::{Environment, NodeOptions, Root, survey_under};

/// The input has them in this order, with a form feed between them.
const FILES: [&str; 8] = [
    "etc/rancher/k3s/config.yaml",
    "etc/rancher/k3s/config.yaml.d/more.yaml",
    "etc/systemd/system/k3s.service",
    "etc/default/k3s",
    "etc/init.d/k3s",
    "etc/conf.d/k3s",
    "var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "var/lib/rancher/k3s/agent/etc/k3s-agent-load-balancer.json",
];
const ENABLED: [&str; 2] =
    ["etc/systemd/system/multi-user.target.wants/k3s.service", "etc/runlevels/default/k3s"];

pub fn node(bytes: &[u8]) {
    let root = std::env::temp_dir().join(format!("hawser-fuzz-{}", std::process::id()));
    let mut parts = bytes.split(|&byte| byte == 0x0C);
    let parts = FILES.map(|_| parts.next().filter(|part| !part.is_empty()));
    let links = [parts[2], parts[4]];
    for (file, contents) in FILES.iter().zip(parts).chain(ENABLED.iter().zip(links)) {
        let path = root.join(file);
        let _ = fs::remove_file(&path);
        if let Some(contents) = contents {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
    }
    let survey = survey_under(&Root::new(&root), &Environment::default(), &NodeOptions::default());
    assert!(survey.ports.is_some() || !survey.notes.is_empty(), "no reason is given");
    for port in survey.ports.iter().flatten() {
        assert!(port.listen.ip().is_loopback() && port.listen.port() != 0, "{port:?}");
    }
}

/// No input may lead the survey out of its directory.
pub(super) fn confined(path: &Path) -> &Path {
    if path.components().any(|part| part == Component::ParentDir) { Path::new("out") } else { path }
}
