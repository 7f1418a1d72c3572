//! How many connections may be reset at each moment of one series of planned moves.

use std::time::{Duration, Instant};

use super::pace::Pace;

/// The least time between two rounds of resets.
pub const ROUND_INTERVAL: Duration = Duration::from_millis(250);
/// The most connections that one round resets.
pub const RESETS_PER_ROUND_MAX: u32 = 256;
/// A connection that is in the wrong place within this time of a move may be a client that returned.
pub const RETURN_WINDOW: Duration = Duration::from_secs(300);

/// What one round may reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allowance {
    /// The number of connections in all.
    pub due: u32,
    /// How many of those need not be quiet.
    pub overdue: u32,
}

/// One series of moves.
#[derive(Clone, Debug)]
pub struct Schedule {
    pace: Pace,
    /// This node's random time.
    delay: Duration,
    /// The number of connections to spread over the window. With `None`, all go at the same time.
    connections: Option<u32>,
    /// A pause moves this forward by its length.
    began_at: Instant,
    paused_at: Option<Instant>,
    last_round_at: Option<Instant>,
    moved: u32,
}

impl Schedule {
    /// Every connection is due after `delay`, which the caller draws at random.
    pub fn together(now: Instant, pace: Pace, delay: Duration) -> Self {
        Self {
            pace,
            delay,
            connections: None,
            began_at: now,
            paused_at: None,
            last_round_at: None,
            moved: 0,
        }
    }

    /// The window is divided equally among the connections, and `delay`, which the caller draws from
    /// the whole window, sets the time within each part. So a fleet's moves come at an even rate,
    /// whether it has many nodes with one connection or one node with many.
    pub(super) fn spread(now: Instant, pace: Pace, delay: Duration, connections: u32) -> Self {
        Self { connections: Some(connections), ..Self::together(now, pace, delay) }
    }

    /// When the first connection is due.
    pub fn starts_at(&self) -> Instant {
        self.began_at + self.delay / self.connections.unwrap_or(1).max(1)
    }

    /// What a round at this time may reset.
    pub fn allowance(&self, now: Instant) -> Allowance {
        let is_too_soon = self.last_round_at.is_some_and(|at| now < at + ROUND_INTERVAL);
        if is_too_soon || self.paused_at.is_some() {
            return Allowance::default();
        }
        let left_after =
            |elapsed| self.due_after(elapsed).saturating_sub(self.moved).min(RESETS_PER_ROUND_MAX);
        let elapsed = now - self.began_at;
        Allowance {
            due: left_after(elapsed),
            overdue: elapsed.checked_sub(self.pace.quiet_wait).map_or(0, left_after),
        }
    }

    /// Records that a round has taken place.
    pub fn on_round(&mut self, now: Instant) {
        self.last_round_at = Some(now);
    }

    pub(super) fn on_moved(&mut self, connections: u32) {
        self.moved = self.moved.saturating_add(connections);
    }

    pub(super) fn has_moved_any(&self) -> bool {
        self.moved > 0
    }

    /// How many more connections this series may move.
    pub(super) fn remaining(&self) -> u32 {
        self.connections.unwrap_or(u32::MAX).saturating_sub(self.moved)
    }

    /// Whether every connection has had all of its waits.
    pub(super) fn is_past_its_end(&self, now: Instant) -> bool {
        now > self.began_at + self.pace.window + self.pace.quiet_wait
    }

    /// Stops the time, so that the moves that were held back do not all come at once afterwards.
    pub(super) fn pause(&mut self, now: Instant) {
        self.paused_at.get_or_insert(now);
    }

    pub(super) fn resume(&mut self, now: Instant) {
        if let Some(paused_at) = self.paused_at.take() {
            self.began_at += now - paused_at;
        }
    }

    fn due_after(&self, elapsed: Duration) -> u32 {
        let Some(connections) = self.connections else {
            return if elapsed >= self.delay { u32::MAX } else { 0 };
        };
        // Connection k, counting from 0, is due after (k * window + delay) / connections.
        let Some(scaled) = elapsed.saturating_mul(connections).checked_sub(self.delay) else {
            return 0;
        };
        (scaled.div_duration_f64(self.pace.window) as u32).saturating_add(1).min(connections)
    }
}
