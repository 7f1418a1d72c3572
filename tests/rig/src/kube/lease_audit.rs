//! Finds the server that a real kubelet uses, from the servers' audit logs. That does not depend on
//! what any balancer says of itself.

use serde_json::Value;

use crate::{Daemon, WAIT_TIMEOUT, wait_for};

/// Counts the renewals of one Node's Lease on each server.
pub struct LeaseAudit<'a> {
    node: &'a str,
    servers: Vec<&'a Daemon>,
    earlier_renewals: Vec<usize>,
}

impl<'a> LeaseAudit<'a> {
    /// The audit policy that every server must have. It must log to its standard output, which
    /// `--audit-log-path=-` selects.
    pub const POLICY: &'static str = r#"{
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "verbs": ["update"], "namespaces": ["kube-node-lease"]}]
    }"#;

    /// Starts to count from now.
    pub fn begin(node: &'a str, servers: impl IntoIterator<Item = &'a Daemon>) -> Self {
        let servers: Vec<&Daemon> = servers.into_iter().collect();
        let earlier_renewals = servers.iter().map(|server| renewals(server, node)).collect();
        Self { node, servers, earlier_renewals }
    }

    /// Returns whether the server with this index has renewed the Lease since counting began.
    pub fn renewed_by(&self, server: usize) -> bool {
        renewals(self.servers[server], self.node) > self.earlier_renewals[server]
    }

    /// Waits for a renewal, and returns the index of the server that made it.
    #[track_caller]
    pub fn wait_for_renewal(&self) -> usize {
        wait_for(&format!("the Lease of {} to be renewed", self.node), WAIT_TIMEOUT, || {
            (0..self.servers.len()).find(|&server| self.renewed_by(server))
        })
    }
}

fn renewals(server: &Daemon, node: &str) -> usize {
    let log = server.log();
    let lines = log.lines().filter(|line| line.starts_with('{') && line.contains(node));
    let events = lines.filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let is_renewal = |event: &Value| {
        event["objectRef"]["name"] == node && event["responseStatus"]["code"] == 200
    };
    events.filter(is_renewal).count()
}
