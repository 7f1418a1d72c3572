//! The state of an apiserver, and how it answers in each condition.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::flow::{FlowId, Reply, Request};
use crate::time::seconds;

/// `/readyz` goes on passing for this long after etcd is lost.
const READYZ_MISSES_ETCD_FOR: Duration = seconds(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Healthy,
    /// Its sockets are reset, and its host refuses new ones.
    Crashed,
    PoweredOff,
    /// It is unreachable, but keeps its connections.
    Partitioned,
    /// Its process is stopped, and its kernel still accepts and acknowledges.
    Frozen,
    /// Whatever needs etcd hangs.
    LostEtcd,
    /// Requests that hang on a lost etcd have reached its concurrency limit, so readiness gets 429.
    Saturated,
    /// It listens, and fails `/readyz` and every request.
    Starting,
    /// It reports `[-]shutdown` in `/readyz` and goes on serving.
    ShuttingDown,
    /// It has closed its listener, and serves the connections that it has.
    NotListening,
    /// It serves clients, and gives readiness probes this status.
    Answering(u16),
    /// It serves clients, and answers probes this late.
    SlowProbes(Duration),
    /// It answers everything but heartbeats.
    IgnoresPings,
}

pub(crate) struct Server {
    pub(crate) condition: Condition,
    /// When `condition` last changed.
    pub(crate) since: Instant,
    /// A counter that goes up when the process dies.
    pub(crate) generation: u32,
    pub(crate) queue: VecDeque<(FlowId, Request)>,
    pub(crate) is_working: bool,
    /// Requests that get no answer in the present condition.
    pub(crate) hung: Vec<(FlowId, Request)>,
    /// CPU time used so far.
    pub(crate) work_done: Duration,
    pub(crate) handshakes: u64,
}

impl Server {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            condition: Condition::Healthy,
            since: now,
            generation: 0,
            queue: VecDeque::new(),
            is_working: false,
            hung: Vec::new(),
            work_done: Duration::ZERO,
            handshakes: 0,
        }
    }

    /// Returns `None` if the request hangs.
    pub(crate) fn answer(&self, now: Instant, request: Request) -> Option<Reply> {
        use Condition::{Answering, LostEtcd, Saturated, ShuttingDown, Starting};
        use Request::{Handshake, Ping, ReadThrough, Readyz};
        Some(match (self.condition, request) {
            (Condition::IgnoresPings, Ping) => return None,
            (_, Handshake | Ping) => Reply::Done,
            (Answering(status), Readyz | ReadThrough) => Reply::Status(status),
            (Saturated, Readyz | ReadThrough) => Reply::Status(429),
            (LostEtcd, Readyz) if now < self.since + READYZ_MISSES_ETCD_FOR => Reply::Done,
            (LostEtcd, Readyz) | (Starting, _) => Reply::Status(500),
            (LostEtcd | Saturated, _) => return None,
            (ShuttingDown, Readyz) => Reply::ShuttingDown,
            _ => Reply::Done,
        })
    }
}
