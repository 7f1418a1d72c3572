//! What applies to each connection: source addresses, the idle timeout and the PROXY protocol, and
//! what is recorded of it: the access log, `hawser connections` and its backend's totals.

#[path = "../common/mod.rs"]
mod common;

mod access_log;
mod idle_timeout;
mod node;
mod proxy_protocol;
mod records;
mod source;

use std::net::SocketAddr;

use hawser_rig::{Upgradable, run};
use serde_json::Value;

/// The bytes that `Link::open` sends to introduce its client.
const LINK_GREETING_BYTES: u64 = 9;
const FAULTY: &str = env!("CARGO_BIN_EXE_faulty_successor");

/// Returns a file for one service with this backend and no probe, followed by `keys`.
fn config(backend: SocketAddr, keys: &str) -> String {
    format!("listen = '127.0.0.1:0'\nbackend = '{backend}'\nprobe = 'none'\nworkers = 2\n{keys}")
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

fn open_connections(hawser: &Upgradable) -> Vec<Value> {
    json_lines(&run(&mut hawser.control(["connections", "--json"])))
}

/// Has an upgrade fail after every connection has been exported.
fn roll_back(hawser: &Upgradable) {
    hawser.fail_to_upgrade_to(&hawser.script(&format!("exec '{FAULTY}' die sent")));
}
