//! The state of an apiserver, and how it answers in each condition.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::condition::{Condition, Etcd, Parts, Process};
use super::flow::{FlowId, Reply, Request};
use crate::time::seconds;

/// `/readyz` goes on passing for this long after etcd is lost.
const READYZ_MISSES_ETCD_FOR: Duration = seconds(4);
/// How long `/readyz` waits for an etcd member that has no leader.
const READYZ_ETCD_TIMEOUT: Duration = seconds(2);

pub(crate) struct Server {
    pub(crate) parts: Parts,
    /// The condition that it was last given.
    pub(crate) condition: Condition,
    pub(crate) etcd_changed_at: Instant,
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
            parts: Parts::default(),
            condition: Condition::Healthy,
            etcd_changed_at: now,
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
        use Request::{Handshake, Ping, ReadThrough, Readyz};
        let Parts { process, etcd, .. } = self.parts;
        let readyz_sees_etcd = now >= self.etcd_changed_at + READYZ_MISSES_ETCD_FOR;
        Some(match (process, etcd, request) {
            (Process::IgnoresPings, _, Ping) => return None,
            (_, _, Handshake | Ping) => Reply::Done,
            (Process::Answering(status), _, Readyz | ReadThrough) => Reply::Status(status),
            (Process::Starting, _, _) | (_, Etcd::NoLeader, Readyz) => Reply::Status(500),
            (_, Etcd::Saturated, Readyz | ReadThrough) => Reply::Status(429),
            (_, Etcd::Lost, Readyz) if readyz_sees_etcd => Reply::Status(500),
            (Process::ShuttingDown, _, Readyz) => Reply::ShuttingDown,
            (_, _, Readyz) | (_, Etcd::Working, _) => Reply::Done,
            _ => return None,
        })
    }

    /// Returns how long the answer is held back, without using CPU.
    pub(crate) fn delay(&self, request: Request) -> Duration {
        match (self.parts.process, self.parts.etcd, request) {
            (Process::SlowProbes(delay), _, Request::Ping | Request::ReadThrough) => delay,
            (_, Etcd::NoLeader, Request::Readyz) => READYZ_ETCD_TIMEOUT,
            _ => Duration::ZERO,
        }
    }
}
