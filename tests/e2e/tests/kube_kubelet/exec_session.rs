//! `kubectl exec` of `cat` in a pod. kubectl never reconnects, so every echo proves that the first
//! connection is still whole.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;

use hawser_rig::kube::RealNode;
use hawser_rig::{Process, WAIT_TIMEOUT, wait_until};
use tempfile::NamedTempFile;

use crate::agent::Agent;
use crate::cluster::Cluster;

const KUBECONFIG: &str = "/etc/kubernetes/admin.kubeconfig";

pub(crate) struct ExecSession {
    kubectl: Process,
    output: NamedTempFile,
    sent: String,
}

impl ExecSession {
    /// Starts kubectl on `agent`, where it connects through the node's balancer.
    pub(crate) fn open(cluster: &Cluster, agent: &Agent, pod: &str) -> Self {
        RealNode::write_kubeconfig(&agent.host, KUBECONFIG, &cluster.plane.admin);
        let output = NamedTempFile::new().unwrap();
        let mut kubectl = agent.host.command("kubectl");
        kubectl.args(["--kubeconfig", KUBECONFIG, "exec", "--stdin", pod, "--", "/bin/cat"]);
        kubectl.stdin(Stdio::piped()).stdout(File::create(&output).unwrap());
        Self { kubectl: Process::spawn(kubectl), output, sent: String::new() }
    }

    #[track_caller]
    pub(crate) fn assert_echoes(&mut self, line: &str) {
        let line = format!("{line}\n");
        let written = self.kubectl.child().stdin.as_mut().unwrap().write_all(line.as_bytes());
        written.expect("kubectl still reads");
        self.sent.push_str(&line);
        wait_until(&format!("the pod to echo {line:?}"), WAIT_TIMEOUT, || {
            assert_eq!(self.kubectl.exit_status(), None, "kubectl exited");
            fs::read_to_string(&self.output).unwrap() == self.sent
        });
    }

    /// Closes the standard input of `cat`, whose exit status must then come back.
    #[track_caller]
    pub(crate) fn assert_ends_cleanly(self) {
        self.kubectl.child().stdin = None;
        assert!(self.kubectl.wait_for_exit(WAIT_TIMEOUT).success());
    }
}
