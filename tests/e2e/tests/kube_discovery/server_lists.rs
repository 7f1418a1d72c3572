//! The lists of servers that a node has discovered, as its log and its state file show them.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use hawser_rig::kube::ControlPlane;
use hawser_rig::{Hawser, WAIT_TIMEOUT, wait_until};
use serde_json::Value;

pub(crate) type List = BTreeSet<SocketAddr>;

/// The name of a service that is configured by flags.
pub(crate) const DEFAULT: &str = "default";

/// Kubernetes takes up to 25 s to drop a dead server, and a poll comes up to 84 s after that.
pub(crate) const DISCOVERY_TIMEOUT: Duration =
    Duration::from_secs(110).saturating_add(WAIT_TIMEOUT);

/// Returns the addresses of the apiservers with these indices.
pub(crate) fn of(plane: &ControlPlane, servers: impl IntoIterator<Item = usize>) -> List {
    servers.into_iter().map(|server| plane.servers[server].address()).collect()
}

/// Returns every list that the service has accepted, in order.
pub(crate) fn accepted(hawser: &Hawser, service: &str) -> Vec<List> {
    let events = hawser.events_named("discovered");
    let mut lists = Vec::new();
    for event in events.iter().filter(|event| event.text("service") == service) {
        let servers = event.text("servers").split(' ');
        lists.push(servers.map(|server| server.parse().unwrap()).collect());
    }
    lists
}

#[track_caller]
pub(crate) fn wait_until_accepted(hawser: &Hawser, service: &str, list: &List) {
    wait_until(&format!("{service} to discover {list:?}"), DISCOVERY_TIMEOUT, || {
        accepted(hawser, service).last() == Some(list)
    });
}

#[track_caller]
pub(crate) fn wait_until_in_use(hawser: &Hawser, service: &str, list: &List) {
    wait_until_accepted(hawser, service, list);
    for &server in list {
        hawser.wait_for_state(server, "ready", WAIT_TIMEOUT);
    }
}

#[track_caller]
pub(crate) fn wait_until_saved(state_dir: &Path, service: &str, port: u16, list: &List) {
    let path = state_dir.join(format!("{service}-{port}.json"));
    wait_until(&format!("{} to hold just {list:?}", path.display()), WAIT_TIMEOUT, || {
        fs::read(&path).is_ok_and(|json| {
            let mut state: Value = serde_json::from_slice(&json).expect("a whole state file");
            serde_json::from_value::<List>(state["servers"].take()).unwrap() == *list
        })
    });
}
