//! The proxies under comparison.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Contender {
    Hawser,
    FastFailoverHawser,
    LongIntervalHawser,
    TunedHaproxy,
}

impl Contender {
    pub(super) const ALL: [Self; 4] =
        [Self::Hawser, Self::FastFailoverHawser, Self::LongIntervalHawser, Self::TunedHaproxy];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Hawser => "hawser",
            Self::FastFailoverHawser => "hawser --failover-after 200ms",
            Self::LongIntervalHawser => "hawser --probe-interval 10s",
            Self::TunedHaproxy => "tuned HAProxy",
        }
    }

    pub(super) fn hawser_flags(self) -> &'static [&'static str] {
        match self {
            Self::FastFailoverHawser => &["--failover-after", "200ms"],
            Self::LongIntervalHawser => &["--probe-interval", "10s"],
            Self::Hawser | Self::TunedHaproxy => &[],
        }
    }
}
