//! What will happen, in order. Events at the same moment keep the order in which they were booked.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Instant;

use slab::Slab;

use crate::client::ClientId;
use crate::network::{FlowId, Packet, Reply, Request};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    Send { flow: FlowId, packet: Packet, tries: u32 },
    AtServer(FlowId, Request),
    AtNode(FlowId, Reply),
    Served { server: usize, life: u32 },
    KeepaliveExpired(FlowId),
    JudgeDue { node: usize },
    ClientDue { client: ClientId, timer: u32 },
}

pub(crate) struct Agenda {
    epoch: Instant,
    booked: u64,
    order: BinaryHeap<Reverse<(u64, u64, usize)>>,
    events: Slab<Event>,
}

impl Agenda {
    pub(crate) fn new(epoch: Instant) -> Self {
        Self { epoch, booked: 0, order: BinaryHeap::new(), events: Slab::new() }
    }

    pub(crate) fn book(&mut self, at: Instant, event: Event) {
        self.booked += 1;
        let nanos = (at - self.epoch).as_nanos() as u64;
        self.order.push(Reverse((nanos, self.booked, self.events.insert(event))));
    }

    pub(crate) fn next_until(&mut self, end: Instant) -> Option<(Instant, Event)> {
        let &Reverse((nanos, _, slot)) = self.order.peek()?;
        let at = self.epoch + std::time::Duration::from_nanos(nanos);
        (at <= end).then(|| {
            self.order.pop();
            (at, self.events.remove(slot))
        })
    }
}
