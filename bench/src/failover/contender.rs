//! The proxies under comparison.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Contender {
    Hawser,
    FastFailoverHawser,
    TunedHaproxy,
}

impl Contender {
    pub(super) const ALL: [Self; 3] = [Self::Hawser, Self::FastFailoverHawser, Self::TunedHaproxy];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Hawser => "hawser",
            Self::FastFailoverHawser => "hawser --failover-after 200ms",
            Self::TunedHaproxy => "tuned HAProxy",
        }
    }
}
