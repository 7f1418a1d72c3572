//! Decides the planned moves among one service's backends, for one goal.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::history::{History, Trouble};
use super::pace::Pace;
use super::placement::{self, Candidate, Goal, Misplaced, Placement};
use super::schedule::{Allowance, RETURN_WINDOW, Schedule};
use crate::Address;

/// A series that is past its end is given up when its rounds have found nothing for this long.
const FRUITLESS_TIMEOUT: Duration = Duration::from_secs(5);

/// What the caller of [`Planner::step`] must do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Nothing, for now.
    Wait,
    /// Nothing. Moves were under way, and this has just paused them.
    Pause(Trouble),
    /// Reset connections, and tell [`Planner::on_moved`] how many before the next step.
    Move(Round),
}

/// The connections that may be reset now, oldest first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Round {
    /// The most to reset in all.
    pub allowance: Allowance,
    /// The backends to take them from, with the most to take from each.
    pub sources: Vec<(Address, u32)>,
    /// A connection that began later may have been moved already, or may soon end by itself.
    pub began_before: Instant,
    /// The backend that the clients will reach, if it is only one.
    pub target: Option<Address>,
}

/// Plans a series of moves whenever connections are in the wrong place and all is well.
pub struct Planner {
    goal: Goal,
    pace: Pace,
    placement: Placement,
    history: History,
    /// The usable backends in order, with their ranks and weights.
    preferences: Vec<(Address, u32, u32)>,
    /// Whether `preferences` has changed since the last step without trouble.
    has_new_preferences: bool,
    /// With least-connections, since when each backend has had too many connections.
    excess_since: BTreeMap<Address, Instant>,
    series: Option<Series>,
    /// Clients that return to the same place must not be reset again and again.
    rests_until: Option<Instant>,
}

struct Series {
    schedule: Schedule,
    began_at: Instant,
    last_moved_at: Instant,
    is_paused: bool,
}

impl Planner {
    /// Makes a planner to which no backend has been ready yet.
    pub fn new(goal: Goal, placement: Placement) -> Self {
        let pace = match goal {
            Goal::LeaveFallbacks => Pace::LEAVE_FALLBACK,
            Goal::RebalanceOver(window) => Pace::rebalance_over(window),
        };
        Self {
            goal,
            pace,
            placement,
            history: History::new(goal, pace),
            preferences: Vec::new(),
            has_new_preferences: false,
            excess_since: BTreeMap::new(),
            series: None,
            rests_until: None,
        }
    }

    /// Whether it was made with these arguments.
    pub fn is_for(&self, goal: Goal, placement: Placement) -> bool {
        self.goal == goal && self.placement == placement
    }

    /// Reports that a client's dial to this backend failed, was slow, or was not served.
    pub fn on_dial_trouble(&mut self, backend: Address) {
        self.history.on_dial_trouble(backend);
    }

    /// Reports how many connections the last round has reset.
    pub fn on_moved(&mut self, now: Instant, connections: u32) {
        if let Some(series) = self.series.as_mut().filter(|_| connections > 0) {
            series.schedule.on_moved(connections);
            series.last_moved_at = now;
        }
    }

    /// Call this when a backend changes, one [`ROUND_INTERVAL`](super::ROUND_INTERVAL) after a round,
    /// and at least every second. `random` is from 0 to 1, and is used if a series begins.
    pub fn step(&mut self, now: Instant, backends: &[Candidate], random: f64) -> Decision {
        let targets = placement::targets(backends, self.placement);
        self.history.update(now, backends, targets);
        self.update_preferences(backends);
        let mut misplaced = placement::misplaced(backends, self.placement, self.goal);
        if self.placement == Placement::LeastConnections && self.goal != Goal::LeaveFallbacks {
            self.ignore_brief_excess(now, &mut misplaced);
        }
        if let Some(trouble) = self.history.trouble(now, targets) {
            return self.pause(now, trouble);
        }

        self.end_series_if_over(now, &misplaced);
        let is_resting = self.rests_until.is_some_and(|until| now < until);
        if self.series.is_none() && misplaced.is_significant && misplaced.total() > 0 && !is_resting
        {
            self.begin_series(now, misplaced.total(), random);
        }

        let Some(series) = &mut self.series else { return Decision::Wait };
        let allowance = series.schedule.allowance(now);
        if allowance.due == 0 {
            return Decision::Wait;
        }
        series.schedule.on_round(now);
        let long_ago = now.checked_sub(self.pace.steady_for).unwrap_or(now);
        let began_before = match self.goal {
            Goal::LeaveFallbacks => series.began_at,
            Goal::RebalanceOver(_) => series.began_at.min(long_ago),
        };
        let target = if let [only] = targets { Some(only.address) } else { None };
        Decision::Move(Round { allowance, sources: misplaced.sources, began_before, target })
    }

    /// Short connections put some backend above its share at any moment, and that is no reason to
    /// reset its long ones.
    fn ignore_brief_excess(&mut self, now: Instant, misplaced: &mut Misplaced) {
        let earlier = std::mem::take(&mut self.excess_since);
        misplaced.sources.retain(|&(backend, _)| {
            let since = earlier.get(&backend).copied().unwrap_or(now);
            self.excess_since.insert(backend, since);
            now >= since + self.pace.steady_for
        });
    }

    fn update_preferences(&mut self, backends: &[Candidate]) {
        let usable = backends.iter().filter(|backend| backend.is_usable);
        let preferences = usable.map(|backend| (backend.address, backend.rank, backend.weight));
        if !preferences.clone().eq(self.preferences.iter().copied()) {
            self.preferences = preferences.collect();
            self.has_new_preferences = true;
        }
    }

    fn pause(&mut self, now: Instant, trouble: Trouble) -> Decision {
        match &mut self.series {
            Some(series) if !series.is_paused => {
                series.is_paused = true;
                series.schedule.pause(now);
                Decision::Pause(trouble)
            }
            _ => Decision::Wait,
        }
    }

    fn end_series_if_over(&mut self, now: Instant, misplaced: &Misplaced) {
        let has_new_preferences = std::mem::take(&mut self.has_new_preferences);
        if let Some(series) = &mut self.series {
            series.is_paused = false;
            series.schedule.resume(now);
            let remaining = series.schedule.remaining();
            let is_outgrown = has_new_preferences && misplaced.total() > remaining;
            let is_fruitless = now >= series.last_moved_at + FRUITLESS_TIMEOUT
                && series
                    .schedule
                    .is_past_its_end(now.checked_sub(FRUITLESS_TIMEOUT).unwrap_or(now));
            if remaining == 0 || misplaced.total() == 0 || is_outgrown || is_fruitless {
                if series.schedule.has_moved_any() {
                    self.rests_until = Some(now + RETURN_WINDOW);
                }
                self.series = None;
            }
        }
        // New preferences are a good reason to move connections again, so they end the rest.
        if has_new_preferences {
            self.rests_until = None;
        }
    }

    fn begin_series(&mut self, now: Instant, connections: u32, random: f64) {
        let delay = self.pace.window.mul_f64(random);
        let schedule = match self.goal {
            Goal::LeaveFallbacks => Schedule::together(now, self.pace, delay),
            Goal::RebalanceOver(_) => Schedule::spread(now, self.pace, delay, connections),
        };
        self.series =
            Some(Series { schedule, began_at: now, last_moved_at: now, is_paused: false });
    }
}
