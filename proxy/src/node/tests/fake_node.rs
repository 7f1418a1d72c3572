//! A node whose files are in a temporary directory.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::node::environment::Environment;
use crate::node::files::Root;
use crate::node::note::Note;
use crate::node::survey::survey_under;
use crate::node::{NodeOptions, NodePort, Survey};

pub(super) const TOKEN: &str = "K10aa::server:hunter2";
pub(super) const RKE2_CONFIG: &str = "/etc/rancher/rke2/config.yaml";
pub(super) const K3S_CONFIG: &str = "/etc/rancher/k3s/config.yaml";

pub(super) struct FakeNode {
    root: TempDir,
    pub(super) process_environment: Environment,
    pub(super) options: NodeOptions,
}

impl FakeNode {
    pub(super) fn new() -> Self {
        let root = TempDir::new().unwrap();
        Self { root, process_environment: Environment::default(), options: NodeOptions::default() }
    }

    /// Returns a node on which `unit` is installed and enabled.
    pub(super) fn with_unit(unit: &str, command: &str) -> Self {
        let node = Self::new();
        node.install(unit, command);
        node.enable(unit);
        node
    }

    pub(super) fn path(&self, path: &str) -> PathBuf {
        Root::new(self.root.path()).join(path)
    }

    pub(super) fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub(super) fn install(&self, unit: &str, command: &str) {
        let text = format!(
            "[Service]\nEnvironmentFile=-/etc/default/%N\nEnvironmentFile=-/etc/systemd/system/%n.env\n\
             ExecStartPre=-/sbin/modprobe overlay\nExecStart=/usr/local/bin/{command}\n"
        );
        self.write(&format!("/usr/local/lib/systemd/system/{unit}.service"), text);
    }

    pub(super) fn enable(&self, unit: &str) {
        self.write(&format!("/etc/systemd/system/multi-user.target.wants/{unit}.service"), "");
    }

    pub(super) fn start(&self, unit: &str) {
        self.write(&format!("/run/systemd/units/invocation:{unit}.service"), "");
    }

    pub(super) fn survey(&self) -> Survey {
        let survey =
            survey_under(&Root::new(self.root.path()), &self.process_environment, &self.options);
        let printed = format!("{survey:?} {:?}", sentences(&survey.notes));
        assert!(!printed.contains("hunter2"), "a secret shows in {printed}");
        survey
    }

    pub(super) fn notes(&self) -> Vec<String> {
        sentences(&self.survey().notes)
    }

    #[track_caller]
    pub(super) fn ports(&self) -> Vec<String> {
        let survey = self.survey();
        summarize(survey.ports.as_ref().unwrap_or_else(|| panic!("{:?}", survey.notes)))
    }

    /// Asserts that the survey cannot finish, and returns its note.
    #[track_caller]
    pub(super) fn error(&self) -> String {
        let survey = self.survey();
        assert_eq!(survey.ports, None);
        survey.notes[0].to_string().replace(self.root.path().to_str().unwrap(), "")
    }
}

pub(super) fn sentences(notes: &[Note]) -> Vec<String> {
    notes.iter().map(ToString::to_string).collect()
}

/// Returns one line for each port, with its kind, its address and its backends.
pub(super) fn summarize(ports: &[NodePort]) -> Vec<String> {
    let line = |port: &NodePort| {
        let servers: String = port.backends.iter().map(|server| format!(" {server}")).collect();
        format!("{:?} {}{servers}", port.kind, port.listen)
    };
    ports.iter().map(line).collect()
}
