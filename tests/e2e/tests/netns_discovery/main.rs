//! How hawser finds and reaches its backends: discovered lists, DNS names, the state file and
//! egress proxies, and the alerts that follow from those lists. The servers are scripted and run in network namespaces.

#[path = "../common/mod.rs"]
mod common;

mod address_families;
mod clusters;
mod dns;
mod egress_proxy;
mod fallback;
mod hung_files;
mod long_outage;
mod monitoring;
mod resolver;
mod server_lists;
mod state_file;

use std::net::SocketAddr;
use std::time::Duration;

use hawser_e2e::{Pki, Role, Server, Session, proxy};
use hawser_rig::{Driver, Event, Hawser, HawserBuilder, Host, Network, WAIT_TIMEOUT, wait_until};
use serde_json::{Value, json};

const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
/// Longer than any of hawser's waits for a drain, a poll or a cross-check of its list.
const LONG_TIMEOUT: Duration = Duration::from_secs(100);

/// A host that runs hawser, and also the servers, each on its own loopback address.
struct Node {
    host: Host,
    pki: Pki,
}

/// Runs `test` inside a host of its own.
fn on_a_node(test: impl FnOnce(&Node) + Send) {
    let node = Node { host: Network::new().host(), pki: Pki::default() };
    node.host.enter(|| test(&node));
}

/// Returns the address of the server with this number.
fn address(number: u8) -> SocketAddr {
    ([127, 0, 1, number], 6443).into()
}

impl Node {
    /// Starts servers 1 to `N`, which publish no list yet.
    fn apiservers<const N: usize>(&self) -> [Server; N] {
        std::array::from_fn(|at| apiserver(&self.pki, address(at as u8 + 1)))
    }

    fn hawser<'a>(
        &self,
        configured: impl IntoIterator<Item = &'a Server>,
        flags: &str,
    ) -> HawserBuilder {
        proxy(Driver::Uring, configured, flags).args(self.pki.flags()).in_host(&self.host)
    }
}

fn apiserver(pki: &Pki, address: SocketAddr) -> Server {
    pki.secure(Server::start_at(address)).with_role(Role::Apiserver { watchable: Some("services") })
}

fn slice(version: u64, list: &[SocketAddr]) -> Value {
    let endpoints: Vec<_> = list.iter().map(|server| json!({"addresses": [server.ip()]})).collect();
    json!({
        "metadata": {"name": "kubernetes", "resourceVersion": version.to_string()},
        "endpoints": endpoints,
        "ports": [{"name": "https", "port": 6443}],
    })
}

/// Makes each of `servers` send this version of the EndpointSlice to its watchers.
fn publish<'a>(servers: impl IntoIterator<Item = &'a Server>, version: u64, list: &[SocketAddr]) {
    let event = json!({"type": "MODIFIED", "object": slice(version, list)}).to_string();
    for server in servers {
        server.stream_path(SLICES, &event);
    }
}

/// Waits until the last list that hawser accepted is `list`, which must be sorted.
#[track_caller]
fn wait_for_list(hawser: &Hawser, list: &[SocketAddr]) {
    let list = list.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
    wait_until(&format!("the list {list}"), LONG_TIMEOUT, || {
        hawser.events_named("discovered").last().is_some_and(|last| last.text("servers") == list)
    });
}

#[track_caller]
fn wait_for_named(hawser: &Hawser, name: &str) -> Event {
    hawser.wait_for_event(name, LONG_TIMEOUT, |event| event.is(name))
}

#[track_caller]
fn wait_for_traffic_to_reach(hawser: &Hawser, backend: SocketAddr) {
    wait_until(&format!("traffic to reach {backend}"), WAIT_TIMEOUT, || {
        Session::try_open(hawser.address()).is_ok_and(|session| session.backend == backend)
    });
}

/// Returns the warnings and errors, except those about a backend's health, which a busy machine can
/// cause, and those about the file of events, which has tests of its own.
fn warnings(hawser: &Hawser) -> Vec<Event> {
    let mut events = hawser.events();
    events.retain(|e| e.text("level") != "INFO" && !e.is("state") && !e.is("held"));
    events.retain(|e| !e.is("events_file") && !e.is("unclean_exit"));
    events
}
