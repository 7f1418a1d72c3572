//! A TCP connection between a node and a server, which carries one exchange at a time.

use std::time::{Duration, Instant};

use hawser_health::judge::{Probe, Test};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Connect,
    Handshake,
    Ping,
    Readyz,
    ReadThrough,
    Resync,
    Work,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    Done,
    Status(u16),
    ShuttingDown,
    /// Bytes that answer no request.
    Streamed,
    Reset,
    TimedOut,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Packet {
    ToServer(Request),
    ToNode(Reply),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FlowId {
    pub(crate) slot: usize,
    /// Tells apart the flows that have used the same slot.
    pub(crate) serial: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner {
    Client(usize),
    Probe(ProbeRun),
    /// The connection is kept for the next probe of this test.
    Kept(Test),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Flow {
    pub(crate) id: FlowId,
    pub(crate) node: usize,
    pub(crate) server: usize,
    pub(crate) owner: Owner,
    /// The generation of the server's process that accepted it.
    pub(crate) generation: Option<u32>,
    /// The latest request.
    pub(crate) request: Request,
    pub(crate) sent_at: Instant,
    /// The number of requests so far, including the connect and the handshake.
    pub(crate) exchanges: i32,
    /// The value of `TCP_USER_TIMEOUT`, which only probe connections set.
    pub(crate) user_timeout: Option<Duration>,
    /// Every packet is dropped, as when a NAT has forgotten it.
    pub(crate) blackholed: bool,
}

/// A probe in progress.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProbeRun {
    pub(crate) probe: Probe,
    pub(crate) on_kept: bool,
    /// The time of its slowest exchange so far.
    pub(crate) slowest: Duration,
    /// `/readyz` has announced a shutdown.
    pub(crate) shutting_down: bool,
}
