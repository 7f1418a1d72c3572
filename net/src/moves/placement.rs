//! Which backends have connections that belong elsewhere, and where their clients would return to.

use std::cmp::Reverse;
use std::time::Duration;

use crate::Address;

/// With least-connections, a backend within this part of its share needs no rebalancing.
const SHARE_TOLERANCE: f64 = 0.1;

/// What a planner moves connections for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// To leave the configured addresses that may be VIPs.
    LeaveFallbacks,
    /// To return to the preferred backends, spread over this time.
    RebalanceOver(Duration),
}

/// Where the service sends a new connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// To the first backend.
    First,
    /// To the backend of the best rank that has the fewest connections for its weight.
    LeastConnections,
    /// To each backend of the best rank in turn.
    RoundRobin,
}

/// One backend, as a source or a target of moves. A list of these has the usable ones first,
/// from the best to the worst.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    /// The backend's address.
    pub address: Address,
    /// Health and preference together. Lower is better.
    pub rank: u32,
    /// Its share of connections, relative to the others of its rank.
    pub weight: u32,
    /// Whether its state is `ready`.
    pub is_ready: bool,
    /// Whether an answer is overdue, and it is not yet known to have failed.
    pub is_suspect: bool,
    /// Whether nothing is known against it, and no operator has taken it out.
    pub is_usable: bool,
    /// Whether it is configured but not in the discovered list.
    pub is_fallback: bool,
    /// How long its heartbeat takes at present, if that is known.
    pub latency: Option<Duration>,
    /// The number of its open connections.
    pub connections: u32,
}

/// The connections that are in the wrong place.
pub(super) struct Misplaced {
    /// Each backend that has some, with their number. The one with the most comes first.
    pub(super) sources: Vec<(Address, u32)>,
    /// Whether that is reason enough to begin moving.
    pub(super) is_significant: bool,
}

impl Misplaced {
    pub(super) fn total(&self) -> u32 {
        self.sources.iter().map(|&(_, connections)| connections).sum()
    }
}

/// Returns the backends that a client would reach if it were reset now.
pub(super) fn targets(backends: &[Candidate], placement: Placement) -> &[Candidate] {
    let Some(first) = backends.iter().position(|backend| backend.is_usable) else { return &[] };
    let backends = &backends[first..];
    let is_equal = |other: &&Candidate| other.is_usable && other.rank == backends[0].rank;
    match placement {
        Placement::First => &backends[..1],
        Placement::LeastConnections | Placement::RoundRobin => {
            &backends[..backends.iter().take_while(is_equal).count()]
        }
    }
}

pub(super) fn misplaced(backends: &[Candidate], placement: Placement, goal: Goal) -> Misplaced {
    let targets = targets(backends, placement);
    let Some(best) = targets.first() else {
        return Misplaced { sources: Vec::new(), is_significant: false };
    };
    let is_source = |backend: &&Candidate| match goal {
        Goal::LeaveFallbacks => backend.is_fallback,
        // A drain promises that open connections stay, and those of a failing backend are evicted.
        Goal::RebalanceOver(_) if !backend.is_usable || backend.is_fallback => false,
        Goal::RebalanceOver(_) if placement == Placement::First => backend.address != best.address,
        Goal::RebalanceOver(_) => backend.rank > best.rank,
    };
    let sources = backends.iter().filter(is_source).filter(|backend| backend.connections > 0);
    let sources: Vec<_> = sources.map(|backend| (backend.address, backend.connections)).collect();
    let mut misplaced = Misplaced { is_significant: !sources.is_empty(), sources };

    // Round robin would return a client to any backend, so a reset would not even them out.
    if goal != Goal::LeaveFallbacks && placement == Placement::LeastConnections {
        add_excess_over_shares(&mut misplaced, targets);
    }
    misplaced.sources.sort_by_key(|&(_, connections)| Reverse(connections));
    misplaced
}

fn add_excess_over_shares(misplaced: &mut Misplaced, targets: &[Candidate]) {
    let on_targets: u32 = targets.iter().map(|target| target.connections).sum();
    let connections = f64::from(on_targets + misplaced.total());
    let weights: f64 = targets.iter().map(|target| f64::from(target.weight)).sum();
    for target in targets {
        let share = connections * f64::from(target.weight) / weights;
        let difference = (f64::from(target.connections) - share).abs();
        misplaced.is_significant |= difference >= 1.0 && difference > share * SHARE_TOLERANCE;
        let excess = target.connections.saturating_sub(share.ceil() as u32);
        if excess > 0 {
            misplaced.sources.push((target.address, excess));
        }
    }
}
