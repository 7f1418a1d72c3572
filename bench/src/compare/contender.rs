//! A contender is one program in one configuration: a build of hawser, or a peer.

use std::path::PathBuf;

use hawser_rig::Driver;

use super::choices::Peer;

#[derive(Clone)]
pub(super) struct Contender {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) role: Role,
    pub(super) program: PathBuf,
    /// Further arguments for `hawser run`.
    pub(super) arguments: Vec<String>,
    /// The value of `--peers` that selects it, or `None` for a hawser under test.
    pub(super) peer: Option<Peer>,
}

/// How a contender is started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Hawser(Driver),
    Peer(Peer),
}

/// How a contender counts towards the targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// A hawser on io_uring. The targets apply to it.
    Subject,
    /// A hawser on epoll. It has the same absolute limits, and must only equal the peers.
    Fallback,
    /// A peer that can count as the best peer.
    Competitor,
    /// A peer that is only shown for comparison.
    Reference,
}

impl Role {
    pub(super) fn is_hawser(self) -> bool {
        matches!(self, Self::Subject | Self::Fallback)
    }
}
