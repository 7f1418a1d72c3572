//! The fuzz target for a whole survey, of a node whose files are the input.

use std::fs;
use std::path::Path;

use super::environment::Environment;
use super::files::Root;
use super::options::NodeOptions;
use super::survey::survey_under;

const FORM_FEED: u8 = 0x0C;
const SYSTEMD_UNIT: &str = "etc/systemd/system/k3s.service";
const OPENRC_SCRIPT: &str = "etc/init.d/k3s";
/// The input holds the contents of these files in order, with a form feed between them.
const FILES: [&str; 8] = [
    "etc/rancher/k3s/config.yaml",
    "etc/rancher/k3s/config.yaml.d/more.yaml",
    SYSTEMD_UNIT,
    "etc/default/k3s",
    OPENRC_SCRIPT,
    "etc/conf.d/k3s",
    "var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "var/lib/rancher/k3s/agent/etc/k3s-agent-load-balancer.json",
];

pub fn node(bytes: &[u8]) {
    let root = std::env::temp_dir().join(format!("hawser-fuzz-{}", std::process::id()));
    let mut parts = bytes.split(|&byte| byte == FORM_FEED);
    for file in FILES {
        let contents = parts.next().unwrap_or_default();
        write_or_remove(&root.join(file), contents);
        if let Some(link) = enabling_link(file) {
            write_or_remove(&root.join(link), contents);
        }
    }
    let survey = survey_under(&Root::new(&root), &Environment::default(), &NodeOptions::default());
    assert!(survey.ports.is_some() || !survey.notes.is_empty(), "no reason is given");
    for note in &survey.notes {
        assert!(!note.to_string().is_empty());
    }
    for port in survey.ports.iter().flatten() {
        assert!(port.listen.port() != 0, "{port:?}");
        assert!(port.listen.addresses().iter().all(|address| address.ip().is_loopback()));
    }
}

/// Returns the path whose presence enables the service that `file` defines.
fn enabling_link(file: &str) -> Option<&'static str> {
    match file {
        SYSTEMD_UNIT => Some("etc/systemd/system/multi-user.target.wants/k3s.service"),
        OPENRC_SCRIPT => Some("etc/runlevels/default/k3s"),
        _ => None,
    }
}

fn write_or_remove(path: &Path, contents: &[u8]) {
    let _ = fs::remove_file(path);
    if !contents.is_empty() {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
}
