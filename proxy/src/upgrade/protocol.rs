//! The messages between the old process (the parent) and the new one (the child).
//!
//! Every release must be able to take over from every earlier one. So names on the wire never
//! change, and messages may only gain optional fields. `Health` and `Connections` are the
//! exception: they are sent only between processes with the same [`VERSION`].

use std::collections::BTreeMap;
use std::net::SocketAddr;

use hawser_health::{AdminState, HealthSnapshot};
use hawser_net::Address;
use serde::{Deserialize, Serialize};

use crate::log::Event;
use crate::service::{Distance, TimedOrder};

const VERSION: u32 = 1;

/// This variable is set for the child, whose standard input is then its end of the channel.
pub(super) const CHILD_VARIABLE: &str = "HAWSER_INTERNAL_HANDOVER";

/// Each connection has two sockets, and the kernel passes at most 253 in one message.
pub(super) const CONNECTIONS_PER_MESSAGE: usize = 120;

/// The variants are in the order in which they are sent. The parent sends those not marked otherwise.
/// The `rename` attributes keep the wire names of release 0.1.0, and have no other meaning.
#[derive(Serialize, Deserialize)]
#[serde(tag = "message", rename_all = "snake_case")]
pub(super) enum Message {
    /// The child may send this at any time. The parent sends it in place of `Commit`.
    Failed { reason: String },
    /// The child opens with this. `handover` is its version of this protocol.
    Hello { handover: u32, version: String, pid: u32 },
    /// This carries the port's lock if `has_lock` is set, and then its listeners.
    Port { service: String, requested: SocketAddr, shared: bool, has_lock: bool },
    /// This carries the control socket or the metrics listener.
    #[serde(rename = "door")]
    AdminSocket {
        #[serde(rename = "place")]
        key: String,
    },
    /// The backends that an operator has drained or evicted.
    #[serde(rename = "words")]
    AdminStates {
        service: String,
        #[serde(rename = "words")]
        states: BTreeMap<Address, AdminState>,
        /// These are not among `states`, where release 0.1.0 would keep them for good.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        timed: Vec<TimedOrder>,
    },
    #[serde(rename = "memento")]
    Health {
        service: String,
        #[serde(rename = "memento")]
        snapshot: HealthSnapshot,
        /// What `--balance nearest` has measured.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        distances: BTreeMap<Address, Distance>,
    },
    /// All of the above has been sent. `connections` is roughly how many will follow.
    #[serde(rename = "offered")]
    StateSent {
        connections: u32,
        /// What `hawser events` shows, oldest first.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        events: Vec<Event>,
    },
    /// The child has done everything that can fail. The parent now pauses its connections.
    Prepared,
    /// This carries one or two sockets for each connection, and their unsent bytes.
    Connections { connections: Vec<Connection> },
    /// The backends' totals come last, because they change until the connections are paused.
    #[serde(rename = "sent")]
    ConnectionsSent {
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        totals: Vec<ServiceTotals>,
        /// The events since `StateSent`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        events: Vec<Event>,
    },
    /// The child has all the connections, and has not touched them.
    #[serde(rename = "received")]
    ConnectionsReceived,
    /// The parent will not touch the listeners or the connections again.
    #[serde(rename = "yours")]
    Commit,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Connection {
    pub(super) service: String,
    /// This is `None` for a client that has no backend yet, and so only one socket.
    pub(super) backend: Option<Address>,
    /// The direction from the client comes first, and then that from the backend.
    pub(super) halves: [Half; 2],
    /// When the client was accepted, on the monotonic clock. Release 0.1.0 sends neither this nor
    /// `bytes`.
    #[serde(default)]
    pub(super) accepted_micros: Option<u64>,
    /// The bytes read so far in each direction, in the order of `halves`.
    #[serde(default)]
    pub(super) bytes: [u64; 2],
}

#[derive(Serialize, Deserialize)]
pub(super) struct ServiceTotals {
    pub(super) service: String,
    /// Each backend that has had a connection: its address, its number of connections, and its bytes
    /// in each direction.
    pub(super) backends: Vec<(Address, u64, [u64; 2])>,
}

/// How many bytes of one direction are unsent, and whether its FIN has been passed on. It is a
/// tuple because its form on the wire is a JSON array.
pub(super) type Half = (usize, bool);

/// The tests set the variable to make this build act as a release with another version.
pub(super) fn version() -> u32 {
    let overridden = std::env::var("HAWSER_TEST_HANDOVER_VERSION").ok();
    overridden.and_then(|version| version.parse().ok()).unwrap_or(VERSION)
}
