//! Statistics that stay valid when the machine's speed changes during a run.

use serde::Serialize;

/// A median, and the quartiles between which half of the rounds fell.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct Spread {
    pub(super) low: f64,
    pub(super) median: f64,
    pub(super) high: f64,
}

impl Spread {
    pub(super) fn of(samples: &[f64]) -> Option<Self> {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        let quantile = |share: f64| {
            let position = share * last as f64;
            let below = sorted[position.floor() as usize];
            let above = sorted[position.ceil() as usize];
            below + (above - below) * position.fract()
        };
        Some(Self { low: quantile(0.25), median: quantile(0.5), high: quantile(0.75) })
    }

    /// Returns the spread of each round's ratio. The two samples of a round were taken close
    /// together, so changes in the machine's speed cancel out.
    pub(super) fn of_ratios(ours: &[f64], theirs: &[f64]) -> Option<Self> {
        let pairs = ours.iter().zip(theirs).filter(|&(_, &theirs)| theirs > 0.0);
        Self::of(&pairs.map(|(ours, theirs)| ours / theirs).collect::<Vec<_>>())
    }
}

/// Returns the largest share divided by the mean, which is 1 if all shares are equal.
pub(super) fn imbalance(shares: &[f64]) -> f64 {
    let largest = shares.iter().copied().fold(0.0, f64::max);
    let total: f64 = shares.iter().sum();
    largest * shares.len() as f64 / total
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(low: f64, median: f64, high: f64) -> Option<Spread> {
        Some(Spread { low, median, high })
    }

    #[test]
    fn quartiles_interpolate_and_ignore_an_outlier() {
        assert_eq!(Spread::of(&[900.0, 1.0, 3.0, 2.0, 4.0]), spread(2.0, 3.0, 4.0));
        assert_eq!(Spread::of(&[4.0, 1.0, 3.0, 2.0]), spread(1.75, 2.5, 3.25));
        assert_eq!(Spread::of(&[7.0]), spread(7.0, 7.0, 7.0));
        assert_eq!(Spread::of(&[]), None);
    }

    #[test]
    fn pairing_cancels_drift() {
        // The machine slows in the middle of the third round. The medians' ratio would be 1.
        let (ours, theirs) = ([5.0, 5.0, 10.0, 10.0, 10.0], [10.0, 10.0, 10.0, 20.0, 20.0]);
        assert_eq!(Spread::of_ratios(&ours, &theirs), spread(0.5, 0.5, 0.5));
    }

    #[test]
    fn there_is_no_ratio_to_nothing() {
        assert_eq!(Spread::of_ratios(&[1.0], &[0.0]), None);
        assert_eq!(Spread::of_ratios(&[1.0], &[]), None);
    }

    #[test]
    fn imbalance_compares_the_busiest_with_the_mean() {
        assert_eq!(imbalance(&[3.0, 3.0]), 1.0);
        assert_eq!(imbalance(&[8.0, 0.0, 0.0, 0.0]), 4.0);
    }
}
