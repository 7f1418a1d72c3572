//! Which backend a client is sent to: one of the best rank, chosen by the service's mode.

use hawser_net::Eligibility;

use crate::plan::{BalanceMode, Route};
use crate::rotation::Rotation;

/// Least-connections compares all the backends of a rank that has at most this many.
const COMPARED_IN_FULL_MAX: usize = 32;

/// A service's routes that may be dialled, grouped by rank. It is made once for each plan, so that
/// a choice does not have to search the routes.
pub struct RouteIndex {
    mode: BalanceMode,
    groups: Vec<RankGroup>,
    has_backup: bool,
}

struct RankGroup {
    /// Positions in the service's routes, in the order in which `rotation` numbers them.
    routes: Vec<usize>,
    rotation: Rotation,
}

/// What decides the choice of a route, other than the routes themselves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selection {
    /// Whether an attempt to a usable backend is in progress, which rules out the last resorts.
    pub has_usable_attempt: bool,
    /// The rank of a primary whose attempt is in progress, and which a worse backup must wait for.
    pub awaited_primary: Option<u32>,
    /// Where the rotation among equally good routes stands.
    pub turn: u64,
    /// The load of the route that least-connections chose last.
    pub last_load: Load,
}

/// The route to dial, and what the next [`Selection`] needs to know.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    /// A position in the service's routes.
    pub route: usize,
    /// The turn that the route has taken. The rotation goes on after it.
    pub turn: u64,
    /// The route's load, if the mode has looked at it.
    pub load: Load,
}

/// A backend's connections in proportion to its weight.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    connections: u32,
    weight: u16,
}

impl Default for Load {
    fn default() -> Self {
        Self { connections: 0, weight: 1 }
    }
}

impl Load {
    fn is_below(self, other: Self) -> bool {
        u64::from(self.connections) * u64::from(other.weight)
            < u64::from(other.connections) * u64::from(self.weight)
    }
}

impl RouteIndex {
    /// `routes` must be sorted by rank.
    pub fn new(mode: BalanceMode, routes: &[Route]) -> Self {
        let mut dialable: Vec<usize> = (0..routes.len()).collect();
        dialable.retain(|&route| routes[route].eligibility != Eligibility::Excluded);
        let mut groups = Vec::new();
        for group in dialable.chunk_by(|&a, &b| routes[a].rank == routes[b].rank) {
            let mut group = group.to_vec();
            let mut weights = vec![1; group.len()];
            // With affinity, the weights have already decided the order of the routes.
            if mode != BalanceMode::Affinity {
                group.sort_by_key(|&route| std::cmp::Reverse(routes[route].weight));
                weights = group.iter().map(|&route| routes[route].weight).collect();
            }
            groups.push(RankGroup { routes: group, rotation: Rotation::new(&weights) });
        }
        let has_backup = dialable.iter().any(|&route| routes[route].is_backup);
        Self { mode, groups, has_backup }
    }

    pub(crate) fn has_backup(&self) -> bool {
        self.has_backup
    }
}

/// Returns the next route to dial, among those that pass `is_untried`. `index` is that of `routes`.
pub fn next_route(
    routes: &[Route],
    index: &RouteIndex,
    selection: Selection,
    is_untried: impl Fn(&Route) -> bool,
) -> Option<Choice> {
    let is_candidate = |route: usize| {
        let route = &routes[route];
        let may_be_dialled =
            route.eligibility == Eligibility::Usable || !selection.has_usable_attempt;
        may_be_dialled && is_untried(route)
    };
    let (group, first) = index.groups.iter().find_map(|group| {
        Some((group, group.routes.iter().copied().find(|&route| is_candidate(route))?))
    })?;
    let is_awaited = |rank| routes[first].is_backup && rank < routes[first].rank;
    if selection.awaited_primary.is_some_and(is_awaited) {
        return None;
    }
    let choice = |route| Choice { route, turn: selection.turn, load: Load::default() };
    match index.mode {
        BalanceMode::Affinity => Some(choice(first)),
        BalanceMode::RoundRobin => {
            let (before, after) = group.routes.split_at(group.rotation.backend_at(selection.turn));
            after.iter().chain(before).copied().find(|&route| is_candidate(route)).map(choice)
        }
        BalanceMode::LeastConnections => least_loaded(group, selection, |route| {
            if !is_candidate(route) {
                return None;
            }
            let Route { backend, weight, .. } = &routes[route];
            Some(Load { connections: backend.connections(), weight: *weight })
        }),
    }
}

/// Returns the least loaded route that comes next in the rotation, so that equally loaded routes
/// take turns by weight. `load_of` returns `None` for a route that is no candidate.
fn least_loaded(
    group: &RankGroup,
    selection: Selection,
    load_of: impl Fn(usize) -> Option<Load>,
) -> Option<Choice> {
    let count = group.routes.len();
    let candidate = |(turn, member): (u64, usize)| {
        let route = group.routes[member];
        Some(Choice { route, turn, load: load_of(route)? })
    };

    // The search ends at an idle route. Among many routes it also ends at one that is no more loaded
    // than the last choice. A route that has fallen below that is found within one rotation.
    let enough = if count > COMPARED_IN_FULL_MAX { selection.last_load } else { Load::default() };
    let mut best: Option<Choice> = None;
    for choice in group.rotation.turns_from(selection.turn, 0).take(count).filter_map(candidate) {
        if !enough.is_below(choice.load) {
            return Some(choice);
        }
        if best.is_none_or(|best| choice.load.is_below(best.load)) {
            best = Some(choice);
        }
    }
    if group.rotation.has_equal_weights() {
        return best;
    }

    // Those turns may have repeated the heavy routes and missed the light ones.
    let (member, least) = (0..count)
        .filter_map(|member| Some((member, candidate((selection.turn, member))?)))
        .reduce(|least, next| if next.1.load.is_below(least.1.load) { next } else { least })?;
    // Several routes may be equally loaded, and the rotation decides among them. `member` has the
    // highest weight of those, so the rounds in which it has no turn can be skipped.
    let mut turns =
        group.rotation.turns_from(selection.turn, member).take(2 * count).filter_map(candidate);
    // Another worker may have raised the route's load meanwhile.
    Some(turns.find(|choice| !least.load.is_below(choice.load)).unwrap_or(least))
}
