//! Which backend a client is sent to, and which worker serves it.

use super::plan::{Eligibility, Route};

/// The position of the route to dial next among those that `is_untried`.
///
/// `racing` says that a dial to a good backend is still pending. `turn` breaks ties.
pub fn next_route(
    routes: &[Route],
    least_connections: bool,
    racing: bool,
    turn: usize,
    is_untried: impl Fn(&Route) -> bool,
) -> Option<usize> {
    let is_candidate = |route: &Route| match route.eligibility {
        Eligibility::Usable => is_untried(route),
        Eligibility::LastResort => !racing && is_untried(route),
        Eligibility::Excluded => false,
    };
    let first = routes.iter().position(is_candidate)?;
    if !least_connections {
        return Some(first);
    }
    let peers = routes[first..].iter().take_while(|route| route.rank == routes[first].rank).count();
    let load = |offset: usize| {
        let route = &routes[first + offset];
        if is_candidate(route) { route.backend.connections() } else { u32::MAX }
    };
    Some(first + least_loaded(peers, turn, load))
}

/// The least loaded of `count`. Equals take turns, so that short connections spread too.
pub(super) fn least_loaded(count: usize, turn: usize, load: impl Fn(usize) -> u32) -> usize {
    (0..count).map(|step| turn.wrapping_add(step) % count).min_by_key(|&at| load(at)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::{Duration, Instant};

    use super::super::plan::Backend;
    use super::*;

    fn route(port: u16, rank: u8, eligibility: Eligibility, open: u32) -> Route {
        let backend = Backend::new(
            std::net::SocketAddr::from(([127, 0, 0, 1], port)).into(),
            1,
            Instant::now(),
        );
        (0..open).for_each(|_| backend.note_opened());
        let backend = Arc::new(backend);
        Route {
            backend,
            rank,
            eligibility,
            target: hawser_net::egress::DialTarget { dial: None, proxy: None },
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
        assert_eq!(next_route(&routes, true, false, 0, |_| true), Some(1));
        assert_eq!(next_route(&routes, false, false, 0, |_| true), Some(0));
        assert_eq!(next_route(&routes, true, false, 0, |r| r.backend.connections() != 3), Some(0));
    }

    #[test]
    fn equals_take_turns() {
        let picks: Vec<_> = (0..4).map(|turn| least_loaded(3, turn, |_| 7)).collect();
        assert_eq!(picks, [0, 1, 2, 0]);
    }

    #[test]
    fn a_bad_backend_never_races_a_good_one() {
        let routes =
            [route(1, 5, Eligibility::LastResort, 0), route(2, 6, Eligibility::Excluded, 0)];
        assert_eq!(next_route(&routes, true, true, 0, |_| true), None);
        assert_eq!(next_route(&routes, true, false, 0, |_| true), Some(0));
        assert_eq!(next_route(&routes[1..], true, false, 0, |_| true), None);
    }
}
