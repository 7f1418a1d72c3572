//! The load-balancing rules: which backend a client is sent to, and which worker serves it.

use std::time::{Duration, Instant};

use hawser_net::Eligibility;

use crate::plan::Route;

/// A worker may always have more connections than another by one part in this many.
const LEAD_DIVISOR: u32 = 8;
/// Short connections excuse a lead of at most this many.
const CHURN_LEAD_MAX: u32 = 32;
/// A close counts as recent for between one and two of these.
const CLOSE_WINDOW: Duration = Duration::from_millis(500);

/// What decides the choice of a route, other than the routes themselves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selection {
    /// Whether to take the least loaded route of the best rank, and not simply the first.
    pub least_connections: bool,
    /// Whether an attempt to a usable backend is in progress, which rules out the last resorts.
    pub has_usable_attempt: bool,
    /// Breaks ties between equally loaded routes. The caller raises it after each choice.
    pub rotation: usize,
}

/// Returns the position in `routes` of the next one to dial, among those that pass `is_untried`.
pub fn next_route(
    routes: &[Route],
    selection: Selection,
    is_untried: impl Fn(&Route) -> bool,
) -> Option<usize> {
    let is_candidate = |route: &Route| match route.eligibility {
        Eligibility::Usable => is_untried(route),
        Eligibility::LastResort => !selection.has_usable_attempt && is_untried(route),
        Eligibility::Excluded => false,
    };
    let first = routes.iter().position(is_candidate)?;
    if !selection.least_connections {
        return Some(first);
    }
    let best_rank = routes[first].rank;
    let same_rank = routes[first..].iter().take_while(|route| route.rank == best_rank).count();
    let load = |offset: usize| {
        let route = &routes[first + offset];
        if is_candidate(route) { route.backend.connections() } else { u32::MAX }
    };
    Some(first + least_loaded(same_rank, selection.rotation, load))
}

/// Returns the index below `count` with the lowest load. The search starts at `rotation`, so that
/// equals take turns and connections that are too short to add up to a load are spread too.
fn least_loaded(count: usize, rotation: usize, load: impl Fn(usize) -> u32) -> usize {
    let indexes = (0..count).map(|step| rotation.wrapping_add(step) % count);
    indexes.min_by_key(|&index| load(index)).unwrap_or(0)
}

/// Returns whether a worker should pass a client that it has accepted to a peer.
///
/// A worker that has been closing connections is serving short ones. Its lead will go by itself,
/// and passing those on would cost more than it evens out.
pub(crate) fn should_pass_client(own_load: u32, peer_load: u32, recent_closes: u32) -> bool {
    let allowed_lead = (peer_load / LEAD_DIVISOR).max(recent_closes.min(CHURN_LEAD_MAX));
    own_load > peer_load.saturating_add(allowed_lead)
}

/// Works out how many connections a worker has closed lately, from its running total.
pub(crate) struct RecentCloses {
    window_began_at: Instant,
    /// The totals when the previous window and the present one began.
    totals: [u64; 2],
}

impl RecentCloses {
    pub(crate) fn new(now: Instant) -> Self {
        Self { window_began_at: now, totals: [0; 2] }
    }

    pub(crate) fn update(&mut self, total: u64, now: Instant) -> u32 {
        let age = now.duration_since(self.window_began_at);
        if age >= CLOSE_WINDOW {
            // After a long silence there is no telling when the closes happened.
            self.totals = [if age < 2 * CLOSE_WINDOW { self.totals[1] } else { total }, total];
            self.window_began_at = now;
        }
        u32::try_from(total - self.totals[0]).unwrap_or(u32::MAX)
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;
    use std::sync::Arc;

    use hawser_net::egress::DialTarget;

    use super::*;
    use crate::plan::Backend;

    const SPREAD: Selection =
        Selection { least_connections: true, has_usable_attempt: false, rotation: 0 };

    fn route(port: u16, rank: u8, eligibility: Eligibility, connections: u32) -> Route {
        let address = SocketAddr::from(([127, 0, 0, 1], port));
        let backend = Backend::new(address.into(), 1, Instant::now());
        for _ in 0..connections {
            backend.note_opened();
        }
        Route {
            backend: Arc::new(backend),
            rank,
            eligibility,
            target: DialTarget { dial: None, proxy: None },
            evictions: 0,
            round_trip: Duration::ZERO,
            reachable_since: None,
        }
    }

    #[test]
    fn spreading_takes_the_least_loaded_of_the_best_rank() {
        let routes = [
            route(1, 0, Eligibility::Usable, 5),
            route(2, 0, Eligibility::Usable, 3),
            route(3, 1, Eligibility::Usable, 0),
        ];
        let affinity = Selection { least_connections: false, ..SPREAD };
        assert_eq!(next_route(&routes, SPREAD, |_| true), Some(1));
        assert_eq!(next_route(&routes, affinity, |_| true), Some(0));
        assert_eq!(next_route(&routes, SPREAD, |route| route.backend.connections() != 3), Some(0));
    }

    #[test]
    fn only_short_connections_excuse_a_lead_of_more_than_an_eighth() {
        assert!(!should_pass_client(0, 0, 0) && should_pass_client(1, 0, 0));
        assert!(!should_pass_client(90, 80, 0) && should_pass_client(91, 80, 0));
        assert!(!should_pass_client(32, 0, 9_000) && should_pass_client(33, 0, 9_000));
    }

    #[test]
    fn closes_stop_counting_within_two_windows() {
        let start = Instant::now();
        let mut closes = RecentCloses::new(start);
        let counts = [(10, 0), (15, 1), (15, 2), (15, 3), (40, 9)]
            .map(|(total, windows)| closes.update(total, start + CLOSE_WINDOW * windows));
        assert_eq!(counts, [10, 15, 0, 0, 0]);
    }

    #[test]
    fn equals_take_turns() {
        let picks: Vec<_> = (0..4).map(|rotation| least_loaded(3, rotation, |_| 7)).collect();
        assert_eq!(picks, [0, 1, 2, 0]);
    }

    #[test]
    fn a_bad_backend_never_races_a_good_one() {
        let routes =
            [route(1, 5, Eligibility::LastResort, 0), route(2, 6, Eligibility::Excluded, 0)];
        let racing = Selection { has_usable_attempt: true, ..SPREAD };
        assert_eq!(next_route(&routes, racing, |_| true), None);
        assert_eq!(next_route(&routes, SPREAD, |_| true), Some(0));
        assert_eq!(next_route(&routes[1..], SPREAD, |_| true), None);
    }
}
