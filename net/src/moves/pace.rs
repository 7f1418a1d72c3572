//! The waits of each kind of planned move.

use std::time::Duration;

/// The three waits that come before a planned move, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    /// How long the target must have been ready.
    pub steady_for: Duration,
    /// The time over which a fleet's moves are spread.
    pub window: Duration,
    /// How long a connection then has to fall quiet. Some streams never do.
    pub quiet_wait: Duration,
}

impl Pace {
    /// For the connections of the other listener on a shared port, which have 30 s in all.
    pub const RECLAIM: Self = Self {
        steady_for: Duration::from_secs(2),
        window: Duration::from_secs(13),
        quiet_wait: Duration::from_secs(8),
    };

    /// For the connections of a fallback, which have a minute in all.
    pub const LEAVE_FALLBACK: Self = Self {
        steady_for: Duration::from_secs(30),
        window: Duration::from_secs(15),
        quiet_wait: Duration::from_secs(8),
    };

    /// For `--rebalance-over`. A short window shortens the other waits too.
    pub fn rebalance_over(window: Duration) -> Self {
        Self {
            steady_for: window.clamp(Duration::from_secs(5), Duration::from_secs(30)),
            window,
            quiet_wait: window.clamp(Duration::from_secs(8), Duration::from_secs(60)),
        }
    }
}
