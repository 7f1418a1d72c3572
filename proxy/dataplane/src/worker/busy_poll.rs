//! Decides whether a worker polls for its next event before it sleeps. It does no I/O.
//!
//! Waking a thread is most of the time that a lone request spends in a proxy. Polling saves that,
//! and is cheap while the next event comes sooner than a sleep and a wake-up would take. So a worker
//! tries polling only when it wakes often for a few connections, and goes on only while three polls
//! in four find an event. A client on the same core cannot run during a poll, so those polls fail.

use std::time::{Duration, Instant};

use crate::table::Slot;

/// The longest poll on any host.
const POLL_MAX: Duration = Duration::from_micros(35);
/// A poll may last this many times the CPU time that the worker is charged for a sleep. The waker also
/// pays for an interrupt, the core takes time to leave its idle state, and a quick backend's reply
/// must fit into the poll.
const SLEEP_COST_FACTOR: u32 = 6;
/// One sleep in this many is measured, which takes two system calls.
const WAKES_PER_MEASUREMENT: u32 = 64;

// Polling goes on while it has credit. A poll that finds an event earns one.
const CREDIT_AT_START: u32 = 12;
const CREDIT_MAX: u32 = 32;
const CREDIT_PER_MISS: u32 = 3;

/// Polling is tried again after this many wake-ups if it has just paid. The number doubles with
/// each trial that does not.
const WAKES_TO_TRIAL_MIN: u32 = 16;
const WAKES_TO_TRIAL_MAX: u32 = 1024;
/// A worker that has been idle tries polling after this many, so that a burst of requests gains too.
const WAKES_TO_FIRST_TRIAL: u32 = 128;
/// Polling is not tried unless those wake-ups were at most this far apart on average.
const WAKE_INTERVAL_MAX: Duration = Duration::from_micros(250);
/// After a sleep this long, the worker counts as having been idle.
const IDLE_SLEEP: Duration = Duration::from_millis(50);

/// With more busy connections than this, sleeping lets messages gather into cheaper batches.
const CONNECTIONS_MAX: usize = 4;
/// A message of a further connection, or a splice, puts the next trial off by this many wake-ups.
const WAKES_PER_OTHER_WORK: u32 = 8;

pub(super) struct BusyPoll {
    /// The worker polls while this is above zero.
    credit: u32,
    /// The wake-ups that count towards the next trial, and when the count began.
    wakes: u32,
    counted_since: Instant,
    wakes_to_trial: u32,
    /// The moving average of the CPU time that a sleep takes.
    sleep_cost: Option<Duration>,
    /// The last few connections that had a message, in the order in which they came.
    recent: [Option<Slot>; CONNECTIONS_MAX],
}

impl BusyPoll {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            credit: 0,
            wakes: 0,
            counted_since: now,
            wakes_to_trial: WAKES_TO_FIRST_TRIAL,
            sleep_cost: None,
            recent: [None; CONNECTIONS_MAX],
        }
    }

    /// Returns for how long to poll, or `None` to sleep at once.
    pub(super) fn poll_limit(&self) -> Option<Duration> {
        if self.credit == 0 {
            return None;
        }
        Some(POLL_MAX.min(self.sleep_cost? * SLEEP_COST_FACTOR))
    }

    /// Records a poll that did not find an event at its very start.
    pub(super) fn on_poll(&mut self, has_found_event: bool) {
        if !has_found_event {
            self.credit = self.credit.saturating_sub(CREDIT_PER_MISS);
            return;
        }
        self.credit = CREDIT_MAX.min(self.credit + 1);
        if self.credit == CREDIT_MAX {
            self.wakes_to_trial = WAKES_TO_TRIAL_MIN;
        }
    }

    /// Records a sleep from `asleep_at` until `now`.
    pub(super) fn on_wake(&mut self, asleep_at: Instant, now: Instant) {
        if now - asleep_at >= IDLE_SLEEP {
            self.credit = 0;
            self.wakes = 0;
            self.wakes_to_trial = WAKES_TO_FIRST_TRIAL;
            return;
        }
        if self.poll_limit().is_some() {
            return;
        }
        if self.wakes == 0 {
            self.counted_since = now;
        }
        self.wakes += 1;
        if self.wakes < self.wakes_to_trial {
            return;
        }
        if now - self.counted_since <= WAKE_INTERVAL_MAX * self.wakes {
            self.credit = CREDIT_AT_START;
        }
        self.wakes = 0;
        self.wakes_to_trial = WAKES_TO_TRIAL_MAX.min(2 * self.wakes_to_trial);
    }

    pub(super) fn wants_sleep_measured(&self) -> bool {
        (self.wakes + 1).is_multiple_of(WAKES_PER_MEASUREMENT)
    }

    pub(super) fn on_sleep_measured(&mut self, cpu_time: Duration) {
        // One sleep that ends with much work to do must not dominate the average.
        let cost = cpu_time.min(POLL_MAX);
        self.sleep_cost = Some(self.sleep_cost.map_or(cost, |average| (average * 7 + cost) / 8));
    }

    pub(super) fn on_message(&mut self, connection: Slot) {
        if !self.recent.contains(&Some(connection)) {
            self.recent.rotate_left(1);
            self.recent[CONNECTIONS_MAX - 1] = Some(connection);
            self.on_other_work();
        }
    }

    /// Records work that is cheaper in batches, and so argues against polling.
    pub(super) fn on_other_work(&mut self) {
        self.credit = self.credit.saturating_sub(CREDIT_PER_MISS);
        self.wakes = self.wakes.saturating_sub(WAKES_PER_OTHER_WORK);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::Table;

    /// A worker on a virtual clock.
    struct Model {
        policy: BusyPoll,
        now: Instant,
        sleep_cost: Duration,
        connections: Vec<Slot>,
    }

    #[derive(Debug, Default)]
    struct Totals {
        sleeps: usize,
        polled: Duration,
    }

    impl Model {
        fn new(connections: usize, sleep_cost_micros: u64) -> Self {
            let now = Instant::now();
            let mut table = Table::<()>::default();
            let connections = (0..connections).map(|_| table.reserve()).collect();
            let sleep_cost = Duration::from_micros(sleep_cost_micros);
            Self { policy: BusyPoll::new(now), now, sleep_cost, connections }
        }

        /// Delivers `count` messages, with the gaps between them repeating `gaps_micros`.
        fn run(&mut self, count: usize, gaps_micros: &[u64]) -> Totals {
            let mut totals = Totals::default();
            for message in 0..count {
                let gap = Duration::from_micros(gaps_micros[message % gaps_micros.len()]);
                let mut is_found = false;
                if let Some(limit) = self.policy.poll_limit() {
                    is_found = gap <= limit;
                    totals.polled += gap.min(limit);
                    self.policy.on_poll(is_found);
                }
                if !is_found {
                    if self.policy.wants_sleep_measured() {
                        self.policy.on_sleep_measured(self.sleep_cost);
                    }
                    self.policy.on_wake(self.now, self.now + gap);
                    totals.sleeps += 1;
                }
                self.now += gap;
                self.policy.on_message(self.connections[message % self.connections.len()]);
            }
            totals
        }
    }

    #[test]
    fn a_busy_connection_is_served_without_sleeping() {
        let mut model = Model::new(1, 12);
        model.run(2000, &[20]);
        assert_eq!(model.run(100_000, &[20]).sleeps, 0);
    }

    #[test]
    fn a_burst_after_a_pause_is_soon_polled_for() {
        let mut model = Model::new(1, 12);
        model.run(10_000, &[100]);
        model.run(1, &[1_000_000]);
        assert_eq!(model.run(1000, &[20]).sleeps, 128);
    }

    #[test]
    fn a_short_disturbance_stops_polling_only_briefly() {
        let mut model = Model::new(1, 12);
        model.run(2000, &[20]);
        model.run(12, &[100]);
        assert!((1..=16).contains(&model.run(1000, &[20]).sleeps));
    }

    #[test]
    fn light_traffic_is_never_polled_for() {
        for gaps in [&[1_000_000][..], &[10, 10, 10, 100_000], &[20, 1000]] {
            assert_eq!(Model::new(1, 12).run(100_000, gaps).polled, Duration::ZERO, "{gaps:?}");
        }
    }

    #[test]
    fn going_idle_costs_one_poll() {
        let mut model = Model::new(1, 12);
        model.run(2000, &[20]);
        assert_eq!(model.run(1000, &[1_000_000]).polled, POLL_MAX);
    }

    /// The second pattern is that of paced requests, where only the response comes soon.
    #[test]
    fn polls_that_find_too_little_take_under_one_percent_of_the_time() {
        for gaps in [&[50][..], &[20, 80]] {
            let polled = Model::new(1, 12).run(100_000, gaps).polled;
            assert!(!polled.is_zero() && polled < Duration::from_millis(50), "{polled:?}");
        }
    }

    #[test]
    fn a_host_where_sleeping_is_cheap_polls_for_less_time() {
        let mut model = Model::new(1, 2);
        model.run(2000, &[5]);
        assert_eq!(model.policy.poll_limit(), Some(Duration::from_micros(12)));
    }

    #[test]
    fn many_busy_connections_are_left_to_form_batches() {
        assert_eq!(Model::new(16, 12).run(100_000, &[5]).polled, Duration::ZERO);
    }
}
