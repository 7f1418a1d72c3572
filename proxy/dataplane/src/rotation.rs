//! The order in which weighted backends take turns.
//!
//! The backends are numbered from the heaviest. A cycle has as many rounds as the greatest weight,
//! and a backend is in as many of them as its own weight. So each round is the first so many
//! backends, and only the rounds' lengths are stored.

/// The fractional part of the golden ratio, in 32 bits. Any run of its multiples is spread evenly.
const GOLDEN_RATIO: u32 = 0x9E37_79B9;

pub(crate) struct Rotation {
    /// The turn with which each round begins, followed by the number of turns in a cycle.
    round_starts: Vec<u64>,
}

impl Rotation {
    /// `weights` must not be empty, and must be sorted from the heaviest.
    pub(crate) fn new(weights: &[u16]) -> Self {
        if weights.first() == weights.last() {
            return Self { round_starts: vec![0, weights.len() as u64] };
        }
        // In their natural order, all the rounds that a light backend is in would come together.
        let mut thresholds: Vec<u16> = (0..weights[0]).collect();
        thresholds.sort_by_key(|&threshold| u32::from(threshold).wrapping_mul(GOLDEN_RATIO));
        let mut round_starts = vec![0];
        let mut turns = 0;
        for threshold in thresholds {
            turns += weights.partition_point(|&weight| weight > threshold) as u64;
            round_starts.push(turns);
        }
        Self { round_starts }
    }

    pub(crate) fn has_equal_weights(&self) -> bool {
        self.rounds() == 1
    }

    /// Returns the backend that has this turn.
    pub(crate) fn backend_at(&self, turn: u64) -> usize {
        let (_, backend) = self.locate(turn);
        backend
    }

    /// Returns the turns from `first` on, each with its backend, for at least one whole cycle. It
    /// leaves out the rounds that the backend `required` is not in.
    pub(crate) fn turns_from(
        &self,
        first: u64,
        required: usize,
    ) -> impl Iterator<Item = (u64, usize)> {
        let (first_round, first_backend) = self.locate(first);
        let mut next_round_start = first - first_backend as u64;
        (0..=self.rounds()).flat_map(move |step| {
            let length = self.length_of((first_round + step) % self.rounds());
            let start = next_round_start;
            next_round_start += length as u64;
            let from = if step == 0 { first_backend } else { 0 };
            let to = if required < length { length } else { 0 };
            (from..to).map(move |backend| (start + backend as u64, backend))
        })
    }

    /// Returns the round that a turn is in, and its backend.
    fn locate(&self, turn: u64) -> (usize, usize) {
        let turn = turn % self.round_starts[self.rounds()];
        let round = self.round_starts.partition_point(|&start| start <= turn) - 1;
        (round, (turn - self.round_starts[round]) as usize)
    }

    fn rounds(&self) -> usize {
        self.round_starts.len() - 1
    }

    fn length_of(&self, round: usize) -> usize {
        (self.round_starts[round + 1] - self.round_starts[round]) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_whole_cycle_gives_each_backend_its_weight() {
        let weights = [1000, 256, 7, 7, 2, 1];
        let rotation = Rotation::new(&weights);
        let cycle = u64::from(weights.iter().sum::<u16>());
        for first in [0, 5, 1_000_000_007] {
            let mut counts = [0; 6];
            for (turn, backend) in rotation.turns_from(first, 0).take(cycle as usize) {
                assert_eq!(rotation.backend_at(turn), backend);
                counts[backend] += 1;
            }
            assert_eq!(counts, weights);
        }
    }

    #[test]
    fn large_weights_are_interleaved() {
        let rotation = Rotation::new(&[900, 300]);
        for first in 0..1_200 {
            let light = (first..first + 40).filter(|&turn| rotation.backend_at(turn) == 1).count();
            assert!((8..=12).contains(&light), "{light} from turn {first}");
        }
    }
}
