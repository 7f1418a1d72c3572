//! Sorts backends into tiers by the network's round trip, for `--balance nearest`.
//!
//! Queues and lost packets only ever add to a round trip, so the least sample is the best estimate
//! of a path. The estimate therefore falls at once, and rises only when the path has clearly changed.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use hawser_net::Address;
use serde::{Deserialize, Serialize};

/// A backend joins the tier of a nearer one if its round trip is longer by no more than this margin
/// plus a quarter of the nearer one's. It leaves that tier only at twice that difference.
const MARGIN: Duration = Duration::from_millis(5);
const MARGIN_DIVISOR: u32 = 4;
/// The estimate rises only after this many samples in a row are too long for it.
const SAMPLES_TO_RISE: usize = 16;
/// A new backend is measured at the short interval until it has this many samples.
const FIRST_SAMPLES: u32 = 4;
const SHORT_INTERVAL: Duration = Duration::from_secs(4);
/// A random part of as much again is added, so that a fleet does not measure in step.
const LONG_INTERVAL: Duration = Duration::from_secs(300);
/// This makes the long interval grow with that of the probes.
const HEARTBEATS_IN_LONG_INTERVAL: u32 = 60;
const UNMEASURED_TIER: u8 = u8::MAX;

#[derive(Clone, Default)]
pub(crate) struct Distances(HashMap<Address, Path>);

/// What is known of one backend. An upgrade hands it over, so its JSON form must stay compatible.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Distance {
    pub(crate) round_trip: Duration,
    /// The nearest backends are in tier 0.
    pub(crate) tier: u8,
}

#[derive(Clone, Default)]
struct Path {
    distance: Option<Distance>,
    samples: u32,
    /// The latest unbroken run of samples that are too long for the estimate.
    long_samples: VecDeque<Duration>,
    /// The next measurement waits for both this time and this many heartbeats.
    due_at: Option<Instant>,
    heartbeats_until_due: u32,
}

impl Distances {
    /// `random` is from 0 to 1. Returns whether the estimate has changed by enough to matter.
    pub(crate) fn record(
        &mut self,
        now: Instant,
        backend: Address,
        sample: Duration,
        random: f64,
    ) -> bool {
        let path = self.0.entry(backend).or_default();
        let millis = |path: &Path| path.distance.map(|distance| distance.round_trip.as_millis());
        let before = millis(path);
        path.add(sample);
        let may_have_changed = (1..SAMPLES_TO_RISE).contains(&path.long_samples.len());
        if path.samples < FIRST_SAMPLES || may_have_changed {
            path.due_at = Some(now + SHORT_INTERVAL);
            path.heartbeats_until_due = 0;
        } else {
            path.due_at = Some(now + LONG_INTERVAL.mul_f64(1.0 + random));
            path.heartbeats_until_due = HEARTBEATS_IN_LONG_INTERVAL;
        }
        millis(path) != before
    }

    /// Notes an answered heartbeat, and returns whether the backend should be measured now.
    pub(crate) fn on_heartbeat(&mut self, now: Instant, backend: Address) -> bool {
        let path = self.0.entry(backend).or_default();
        path.heartbeats_until_due = path.heartbeats_until_due.saturating_sub(1);
        if path.heartbeats_until_due > 0 || path.due_at.is_some_and(|due_at| now < due_at) {
            return false;
        }
        // This stands if no sample comes, so that a server that accepts nothing is asked seldom.
        path.due_at = Some(now + LONG_INTERVAL);
        true
    }

    /// Sorts these backends into tiers. The nearest one that has no tier yet begins the next.
    ///
    /// Health plays no part, so that one backend's failure does not move the clients of the others.
    pub(crate) fn update_tiers(&mut self, backends: impl Iterator<Item = Address>) {
        let mut left: Vec<_> =
            backends.filter_map(|backend| Some((backend, self.get(backend)?))).collect();
        left.sort_by_key(|(_, distance)| distance.round_trip);
        let mut tier = 0;
        while let Some(&(_, nearest)) = left.first() {
            left.retain(|&(backend, distance)| {
                let was_as_near = distance.tier <= nearest.tier && nearest.tier != UNMEASURED_TIER;
                let margins = if was_as_near { 2 } else { 1 };
                let limit = nearest.round_trip + margin(nearest.round_trip) * margins;
                if distance.round_trip > limit {
                    return true;
                }
                self.0.entry(backend).or_default().distance = Some(Distance { tier, ..distance });
                false
            });
            tier = (tier + 1).min(UNMEASURED_TIER - 1);
        }
    }

    pub(crate) fn get(&self, backend: Address) -> Option<Distance> {
        self.0.get(&backend)?.distance
    }

    /// A backend that has not been measured comes after all that have.
    pub(crate) fn tier(&self, backend: Address) -> u8 {
        self.get(backend).map_or(UNMEASURED_TIER, |distance| distance.tier)
    }

    pub(crate) fn inherit(&mut self, backend: Address, distance: Distance) {
        self.0.entry(backend).or_default().distance = Some(distance);
    }

    pub(crate) fn retain(&mut self, is_known: impl Fn(Address) -> bool) {
        self.0.retain(|&backend, _| is_known(backend));
    }
}

impl Path {
    fn add(&mut self, sample: Duration) {
        self.samples = self.samples.saturating_add(1);
        let first = Distance { round_trip: sample, tier: UNMEASURED_TIER };
        let estimate = &mut self.distance.get_or_insert(first).round_trip;
        let limit = *estimate + margin(*estimate);
        if sample <= limit {
            *estimate = sample.min(*estimate);
            self.long_samples.clear();
            return;
        }
        if self.long_samples.len() == SAMPLES_TO_RISE {
            self.long_samples.pop_front();
        }
        self.long_samples.push_back(sample);
        if self.long_samples.len() < SAMPLES_TO_RISE {
            return;
        }
        // On a path with much jitter, a run of long samples happens by chance. Their spread shows
        // how far below them the path's own round trip may still be. The longest are left out of it,
        // because they may include a retransmission.
        let mut sorted = Vec::from(self.long_samples.clone());
        sorted.sort();
        let spread = sorted[SAMPLES_TO_RISE * 3 / 4] - sorted[0];
        if sorted[0] > limit + spread {
            *estimate = sorted[0];
            self.long_samples.clear();
        }
    }
}

fn margin(round_trip: Duration) -> Duration {
    MARGIN + round_trip / MARGIN_DIVISOR
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;

    fn backend(index: usize) -> Address {
        SocketAddr::from(([127, 0, 0, 1], index as u16)).into()
    }

    /// Gives each backend one sample, in milliseconds, and returns the tiers.
    fn measure<const N: usize>(distances: &mut Distances, samples: [u64; N]) -> [u8; N] {
        for (index, millis) in samples.into_iter().enumerate() {
            distances.record(Instant::now(), backend(index), Duration::from_millis(millis), 0.0);
        }
        distances.update_tiers((0..N).map(backend));
        std::array::from_fn(|index| distances.tier(backend(index)))
    }

    #[test]
    fn backends_at_about_the_same_distance_share_a_tier() {
        let mut distances = Distances::default();
        assert_eq!(measure(&mut distances, [126, 0, 30, 2, 140, 36]), [2, 0, 1, 0, 2, 1]);
        assert_eq!(distances.tier(backend(6)), UNMEASURED_TIER);
    }

    #[test]
    fn a_backend_leaves_a_tier_at_twice_the_difference_at_which_it_joins() {
        let mut distances = Distances::default();
        let tiers = [[40, 60], [40, 55], [31, 55], [29, 55], [29, 45]]
            .map(|samples| measure(&mut distances, samples)[1]);
        assert_eq!(tiers, [1, 0, 0, 1, 1]);
    }

    #[test]
    fn jitter_and_lost_packets_change_no_tier() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut distances = Distances::default();
            let mut round = || {
                let mut noisy = |millis| {
                    millis + random.u64(0..40) + if random.u8(0..20) == 0 { 1_000 } else { 0 }
                };
                measure(&mut distances, [noisy(20), noisy(22), 50, noisy(126)])
            };
            for _ in 0..50 {
                round();
            }
            // That is five days at the long interval.
            for count in 0..1_000 {
                assert_eq!(round(), [0, 0, 1, 2], "seed {seed}, round {count}");
            }
        }
    }

    #[test]
    fn a_longer_path_is_believed_after_sixteen_samples_and_a_shorter_one_at_once() {
        let mut distances = Distances::default();
        measure(&mut distances, [6, 60]);
        for jitter in 1..16 {
            assert_eq!(measure(&mut distances, [126 + 4 * jitter, 60]), [0, 1]);
        }
        assert_eq!(measure(&mut distances, [126, 60]), [1, 0]);
        assert_eq!(measure(&mut distances, [6, 60]), [0, 1]);
    }

    #[test]
    fn a_path_is_measured_often_only_while_it_is_new_or_seems_to_have_changed() {
        let start = Instant::now();
        let mut distances = Distances::default();
        let mut measured_at = Vec::new();
        for second in 0..1_000 {
            let now = start + Duration::from_secs(second);
            if distances.on_heartbeat(now, backend(0)) {
                measured_at.push(second);
                let millis = if second < 400 { 6 } else { 126 };
                distances.record(now, backend(0), Duration::from_millis(millis), 0.0);
            }
        }
        let expected = [0, 4, 8, 12, 312].into_iter().chain((612..=672).step_by(4)).chain([972]);
        assert_eq!(measured_at, Vec::from_iter(expected));
    }
}
