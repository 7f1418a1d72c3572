//! The state of one client and its connection.

use std::time::Instant;

use super::flow::FlowId;

#[derive(Clone, Copy, Debug)]
pub(crate) struct ClientId {
    pub(crate) node: usize,
    pub(crate) index: usize,
}

#[derive(Default)]
pub(crate) struct Client {
    pub(crate) phase: Phase,
    /// The number of its latest timer. An event for an earlier timer is ignored.
    pub(crate) timer: u32,
    /// Since when it has needed an answer or a connection.
    pub(crate) waiting_since: Option<Instant>,
}

#[derive(Default)]
pub(crate) enum Phase {
    #[default]
    Disconnected,
    Dialling(Dial),
    Idle(FlowId),
    Waiting(FlowId),
    /// The answer is overdue, on a connection that has never had one.
    Unserved(FlowId),
    Overdue(FlowId),
}

pub(crate) struct Dial {
    pub(crate) give_up_at: Instant,
    /// The pending attempts, each with its server.
    pub(crate) attempts: Vec<(FlowId, usize)>,
    pub(crate) tried: Vec<usize>,
}

impl Client {
    pub(crate) fn connection(&self) -> Option<FlowId> {
        match self.phase {
            Phase::Idle(flow)
            | Phase::Waiting(flow)
            | Phase::Unserved(flow)
            | Phase::Overdue(flow) => Some(flow),
            Phase::Disconnected | Phase::Dialling(_) => None,
        }
    }
}
