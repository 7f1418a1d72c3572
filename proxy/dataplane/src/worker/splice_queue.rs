//! Schedules bulk transfers behind small messages.
//!
//! A splice takes as long as many small sends. So each turn handles its events first, and then
//! does only a few splices before it polls for events again.

use std::collections::VecDeque;

use crate::driver::Leg;
use crate::pipe_pool::PIPE_BYTES;
use crate::table::Slot;

/// A turn does one more splice for every so many events and queued splices.
const EVENTS_PER_SPLICE: usize = 16;

#[derive(Default)]
pub(super) struct SpliceQueue {
    /// The legs that have bytes to splice, oldest first.
    ready: VecDeque<(Slot, Leg)>,
    last_spliced: Option<Slot>,
}

/// A splice that is due. Its connection may have ended, and its slot been reused, since it was
/// queued.
pub(super) struct Splice {
    pub(super) slot: Slot,
    pub(super) leg: Leg,
    pub(super) max_bytes: usize,
}

impl SpliceQueue {
    pub(super) fn push(&mut self, slot: Slot, leg: Leg) {
        self.ready.push_back((slot, leg));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    /// Returns the most splices to do in a turn that handled `events` events. A busier turn does
    /// more, so that small messages cannot starve bulk transfers.
    pub(super) fn batch_size(&self, events: usize) -> usize {
        1 + (events + self.ready.len()) / EVENTS_PER_SPLICE
    }

    pub(super) fn pop(&mut self) -> Option<Splice> {
        let (slot, leg) = self.ready.pop_front()?;
        let is_only_stream = self.last_spliced == Some(slot) && self.ready.is_empty();
        self.last_spliced = Some(slot);
        // One stream alone costs less CPU in long splices, and several cost less in shorter ones.
        let max_bytes = if is_only_stream { PIPE_BYTES } else { PIPE_BYTES / 2 };
        Some(Splice { slot, leg, max_bytes })
    }
}
