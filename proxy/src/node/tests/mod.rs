//! Whole surveys of nodes made of files in a temporary directory.

mod decisions;
mod limits;
mod roles;
mod sources;

use std::fs;

use tempfile::TempDir;

use super::*;

const TOKEN: &str = "K10aa::server:hunter2";
const RKE2_CONFIG: &str = "/etc/rancher/rke2/config.yaml";
const K3S_CONFIG: &str = "/etc/rancher/k3s/config.yaml";

struct Node {
    root: TempDir,
    own: Environment,
    options: NodeOptions,
}

impl Node {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        Self { root, own: Environment::default(), options: NodeOptions::default() }
    }

    /// With that unit installed and enabled.
    fn with(unit: &str, command: &str) -> Self {
        let node = Self::new();
        node.install(unit, command);
        node.enable(unit);
        node
    }

    fn path(&self, path: &str) -> PathBuf {
        Root::new(self.root.path()).join(path)
    }

    fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn install(&self, unit: &str, command: &str) {
        let text = format!(
            "[Service]\nEnvironmentFile=-/etc/default/%N\nEnvironmentFile=-/etc/systemd/system/%n.env\n\
             ExecStartPre=-/sbin/modprobe overlay\nExecStart=/usr/local/bin/{command}\n"
        );
        self.write(&format!("/usr/local/lib/systemd/system/{unit}.service"), text);
    }

    fn enable(&self, unit: &str) {
        self.write(&format!("/etc/systemd/system/multi-user.target.wants/{unit}.service"), "");
    }

    fn start(&self, unit: &str) {
        self.write(&format!("/run/systemd/units/invocation:{unit}.service"), "");
    }

    fn survey(&self) -> Survey {
        let survey = survey_under(&Root::new(self.root.path()), &self.own, &self.options);
        assert!(!format!("{survey:?}").contains("hunter2"), "a secret shows in {survey:?}");
        survey
    }

    #[track_caller]
    fn ports(&self) -> Vec<String> {
        let survey = self.survey();
        brief(survey.ports.as_ref().unwrap_or_else(|| panic!("{:?}", survey.notes)))
    }

    /// The note of a survey that could not finish.
    #[track_caller]
    fn problem(&self) -> String {
        let mut survey = self.survey();
        assert_eq!(survey.ports, None);
        survey.notes.remove(0).replace(self.root.path().to_str().unwrap(), "")
    }
}

/// Each port as its kind, its address and its configured servers.
fn brief(ports: &[NodePort]) -> Vec<String> {
    let line = |port: &NodePort| {
        let servers: String = port.configured.iter().map(|server| format!(" {server}")).collect();
        format!("{:?} {}{servers}", port.kind, port.listen)
    };
    ports.iter().map(line).collect()
}
