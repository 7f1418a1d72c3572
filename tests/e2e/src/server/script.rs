//! The behaviour that a test has set for a server, shared with the server's tasks.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::ServerConfig;
use tokio::sync::watch;

use super::recorded::Recorded;
use super::role::Role;

/// How a server treats HTTP requests and websocket pings. Test traffic is not affected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Probes {
    #[default]
    Answer,
    Delay(Duration),
    /// Does not answer until the setting changes.
    Hang,
    /// Answers every request except `OPTIONS *` with this status, and closes open websockets.
    Fail(u16),
}

/// What a member believes about its cluster.
#[derive(Clone, Debug)]
pub struct EtcdCluster {
    pub id: u64,
    /// The client address of each member. The first is the leader, if there is a quorum.
    pub members: Vec<SocketAddr>,
    pub has_quorum: bool,
}

#[derive(Default)]
pub(super) struct Script {
    pub(super) role: Role,
    pub(super) tls: Option<Arc<ServerConfig>>,
    pub(super) etcd: Option<EtcdCluster>,
    pub(super) probes: Probes,
    pub(super) paths: HashMap<String, PathFault>,
}

#[derive(Clone)]
pub(super) enum PathFault {
    Answer(u16, String),
    Hang,
    Stream(String),
}

pub(super) struct Shared {
    pub(super) script: watch::Sender<Script>,
    pub(super) seen: Mutex<Recorded>,
}
