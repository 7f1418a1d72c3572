//! A real HTTP/2 client: kubectl watching one Lease.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use hawser_rig::kube::{Kubelet, Timeline, User};
use hawser_rig::{Process, WAIT_TIMEOUT, wait_until};

use super::testbed::Testbed;

const LEASE: &str = "watched";

/// Changes the watched Lease every `interval`, directly on a server that suffers no fault.
pub(super) fn start_writer(
    Testbed { plane, preferred, .. }: &Testbed,
    interval: Duration,
) -> Kubelet {
    let server = (preferred + 1) % plane.servers.len();
    Kubelet::start_on(plane, LEASE, plane.servers[server].address(), server, interval)
}

/// Returns the path of a watch on the Lease that [`start_writer`] changes.
pub(super) fn lease_watch() -> String {
    format!(
        "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases\
         ?watch=true&resourceVersion=0&fieldSelector=metadata.name%3D{LEASE}"
    )
}

#[derive(Default)]
struct Record {
    events: Timeline,
    /// When the latest kubectl was started, if it is not the first.
    restarted: Option<Instant>,
    kubectl: Option<Process>,
    stopped: bool,
}

/// kubectl exits when its connection ends, and is then started again. The measured gaps include the
/// time that it takes to start.
pub(super) struct KubectlWatch(Arc<Mutex<Record>>);

impl KubectlWatch {
    pub(super) fn start(Testbed { plane, .. }: &Testbed, address: SocketAddr) -> Self {
        let node = plane.node.clone();
        let user = User::new(&plane.ca, plane.admin.identity.clone());
        let watch = lease_watch();
        let shared = Arc::new(Mutex::new(Record::default()));
        let record = Arc::clone(&shared);
        thread::spawn(move || {
            loop {
                let mut kubectl = user.kubectl(&node, address);
                kubectl.args(["get", "--raw", &watch]).stdout(Stdio::piped()).stderr(Stdio::null());
                let output = {
                    let mut record = record.lock().unwrap();
                    if record.stopped {
                        return;
                    }
                    if record.kubectl.is_some() {
                        record.restarted = Some(Instant::now());
                    }
                    let process = record.kubectl.insert(Process::spawn(kubectl));
                    process.child().stdout.take().expect("a piped stdout")
                };
                for line in BufReader::new(output).lines().map_while(Result::ok) {
                    // An ADDED event does not count, because even a server without etcd sends one
                    // from its cache when a watch opens.
                    if line.starts_with(r#"{"type":"MODIFIED""#) {
                        record.lock().unwrap().events.0.push(Instant::now());
                    }
                }
            }
        });
        Self(shared)
    }

    pub(super) fn wait_for_an_event(&self) {
        wait_until("kubectl to show an event", 2 * WAIT_TIMEOUT, || !self.events().0.is_empty());
    }

    pub(super) fn events(&self) -> Timeline {
        self.0.lock().unwrap().events.clone()
    }

    /// Returns whether an event has arrived since kubectl was last restarted.
    pub(super) fn has_moved(&self) -> bool {
        let record = self.0.lock().unwrap();
        record.restarted.is_some_and(|restart| record.events.count_since(restart) > 0)
    }
}

impl Drop for KubectlWatch {
    fn drop(&mut self) {
        let mut record = self.0.lock().unwrap();
        record.stopped = true;
        record.kubectl = None;
    }
}
