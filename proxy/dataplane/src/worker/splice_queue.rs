//! Schedules bulk transfers behind small messages.
//!
//! A splice takes as long as many small sends. So each turn handles its events first, and then
//! does only a few splices before it polls for events again.
//!
//! A source with a low-water mark does not report the tail of its transfer. So a timer queues a
//! splice for each such source at short intervals.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::driver::Leg;
use crate::pipe_pool::PIPE_BYTES;
use crate::relay::Progress;
use crate::table::Slot;

/// A turn does one more splice for every so many events and queued splices.
const EVENTS_PER_SPLICE: usize = 16;
/// One stream alone costs less CPU in splices that fill the pipe, and several in shorter ones.
const SHARED_SPLICE_BYTES: usize = PIPE_BYTES / 2;
/// A message waits for the splice that is under way, so splices are this short for a while after one.
const SPLICE_BYTES_BESIDE_MESSAGES: usize = PIPE_BYTES / 4;
const MESSAGE_MEMORY: Duration = Duration::from_millis(10);
/// With the time that it takes to wake the worker, this keeps a tail's wait within 1 ms.
const RELEASE_INTERVAL: Duration = Duration::from_micros(800);

#[derive(Default)]
pub(super) struct SpliceQueue {
    /// The legs that have bytes to splice, oldest first.
    ready: VecDeque<(Slot, Leg)>,
    last_spliced: Option<Slot>,
    last_message_at: Option<Instant>,
    /// The legs that had a low-water mark when they were last looked at.
    low_water_legs: Vec<(Slot, Leg)>,
    next_release: Option<Instant>,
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

    pub(super) fn on_message(&mut self, now: Instant) {
        self.last_message_at = Some(now);
    }

    pub(super) fn pop(&mut self, now: Instant) -> Option<Splice> {
        let (slot, leg) = self.ready.pop_front()?;
        let is_only_stream = self.last_spliced == Some(slot) && self.ready.is_empty();
        self.last_spliced = Some(slot);
        let max_bytes = if self.last_message_at.is_some_and(|at| now - at < MESSAGE_MEMORY) {
            SPLICE_BYTES_BESIDE_MESSAGES
        } else if is_only_stream {
            PIPE_BYTES
        } else {
            SHARED_SPLICE_BYTES
        };
        Some(Splice { slot, leg, max_bytes })
    }

    /// Notes that a leg has a low-water mark. Returns the deadline of the next release.
    #[must_use]
    pub(super) fn on_low_water_leg(&mut self, slot: Slot, leg: Leg, now: Instant) -> Instant {
        if !self.low_water_legs.contains(&(slot, leg)) {
            self.low_water_legs.push((slot, leg));
        }
        *self.next_release.get_or_insert(now + RELEASE_INTERVAL)
    }

    /// If a release is due, calls `release` for each leg with a mark and queues the splices that it
    /// announces. `release` returns `None` for a leg that no longer has a mark.
    pub(super) fn release_if_due(
        &mut self,
        now: Instant,
        mut release: impl FnMut(Slot, Leg) -> Option<Progress>,
    ) {
        if self.next_release.is_none_or(|next_release| next_release > now) {
            return;
        }
        self.low_water_legs.retain(|&(slot, leg)| {
            let progress = release(slot, leg);
            if progress == Some(Progress::SpliceReady) {
                self.ready.push_back((slot, leg));
            }
            progress.is_some()
        });
        self.next_release =
            if self.low_water_legs.is_empty() { None } else { Some(now + RELEASE_INTERVAL) };
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.next_release
    }
}
