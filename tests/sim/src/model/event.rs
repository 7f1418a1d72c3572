//! The queue of future events. Events at the same time keep the order in which they were scheduled.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use slab::Slab;

use super::client::ClientId;
use super::flow::{FlowId, Packet, Reply, Request};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    Send { flow: FlowId, packet: Packet, tries: u32 },
    AtServer(FlowId, Request),
    AtNode(FlowId, Reply),
    Served { server: usize, generation: u32 },
    KeepaliveExpired(FlowId),
    StreamDue(FlowId),
    JudgeDue { node: usize },
    ClientDue { client: ClientId, timer: u32 },
}

/// Entries are ordered by their fields, from the first to the last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    nanos_since_epoch: u64,
    sequence: u64,
    slot: usize,
}

pub(crate) struct EventQueue {
    epoch: Instant,
    scheduled: u64,
    order: BinaryHeap<Reverse<Entry>>,
    events: Slab<Event>,
}

impl EventQueue {
    pub(crate) fn new(epoch: Instant) -> Self {
        Self { epoch, scheduled: 0, order: BinaryHeap::new(), events: Slab::new() }
    }

    pub(crate) fn schedule(&mut self, at: Instant, event: Event) {
        self.scheduled += 1;
        self.order.push(Reverse(Entry {
            nanos_since_epoch: (at - self.epoch).as_nanos() as u64,
            sequence: self.scheduled,
            slot: self.events.insert(event),
        }));
    }

    /// Removes and returns the next event, or returns `None` if there is none up to `end`.
    pub(crate) fn next_until(&mut self, end: Instant) -> Option<(Instant, Event)> {
        let &Reverse(entry) = self.order.peek()?;
        let at = self.epoch + Duration::from_nanos(entry.nanos_since_epoch);
        if at > end {
            return None;
        }
        self.order.pop();
        Some((at, self.events.remove(entry.slot)))
    }
}
