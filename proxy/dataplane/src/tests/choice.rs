//! The choice of a backend, without sockets.

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use hawser_net::Eligibility::{Excluded, LastResort};
use hawser_net::egress::DialTarget;

use crate::choice::{RouteIndex, Selection, next_route};
use crate::plan::BalanceMode::{self, Affinity, LeastConnections, RoundRobin};
use crate::plan::{Backend, Route};

const MODES: [BalanceMode; 3] = [Affinity, RoundRobin, LeastConnections];

/// Makes usable routes of one rank, each with a weight and a number of open connections.
fn routes(backends: impl IntoIterator<Item = (u16, u32)>) -> Vec<Route> {
    let mut routes = Vec::new();
    for ((weight, connections), port) in backends.into_iter().zip(0..) {
        let backend =
            Backend::new(SocketAddr::from(([127, 0, 0, 1], port)).into(), 1, Instant::now());
        for _ in 0..connections {
            backend.note_opened();
        }
        let target = DialTarget { dial: None, proxy: None };
        routes.push(Route { weight, ..Route::new(Arc::new(backend), target) });
    }
    routes
}

fn choose(
    mode: BalanceMode,
    routes: &[Route],
    selection: Selection,
    tried: &[u16],
) -> Option<usize> {
    let is_untried = |route: &Route| !tried.contains(&route.backend.address.port());
    next_route(routes, &RouteIndex::new(mode, routes), selection, is_untried).map(|c| c.route)
}

#[derive(Clone, Copy, PartialEq)]
enum Clients {
    Leave,
    Stay,
}

/// Returns how many of the clients each route got, and how often a route was looked at.
fn place(mode: BalanceMode, routes: &[Route], count: u32, clients: Clients) -> (Vec<u32>, u32) {
    let index = RouteIndex::new(mode, routes);
    let mut selection = Selection::default();
    let mut counts = vec![0; routes.len()];
    let looks = Cell::new(0);
    let is_untried = |_: &Route| {
        looks.set(looks.get() + 1);
        true
    };
    for _ in 0..count {
        let choice = next_route(routes, &index, selection, is_untried).unwrap();
        selection.turn = choice.turn + 1;
        selection.last_load = choice.load;
        counts[choice.route] += 1;
        if clients == Clients::Stay {
            routes[choice.route].backend.note_opened();
        }
    }
    (counts, looks.get())
}

#[test]
fn every_mode_tries_a_whole_rank_before_the_next() {
    let mut routes = routes([(1, 5), (9, 90), (1, 0)]);
    routes[2].rank = 1;
    for mode in MODES {
        for turn in 0..20 {
            let choose =
                |tried| choose(mode, &routes, Selection { turn, ..Default::default() }, tried);
            assert_ne!(choose(&[]), Some(2));
            assert_eq!([choose(&[0]), choose(&[1]), choose(&[0, 1])], [1, 0, 2].map(Some));
            assert_eq!(choose(&[0, 1, 2]), None);
        }
    }
}

#[test]
fn a_bad_backend_never_races_a_good_one() {
    let mut routes = routes([(1, 0), (1, 0)]);
    routes[0].eligibility = LastResort;
    routes[1].eligibility = Excluded;
    let racing = Selection { has_usable_attempt: true, ..Selection::default() };
    for mode in MODES {
        assert_eq!(choose(mode, &routes, racing, &[]), None);
        assert_eq!(choose(mode, &routes, Selection::default(), &[]), Some(0));
        assert_eq!(choose(mode, &routes, Selection::default(), &[0]), None);
    }
}

#[test]
fn a_backup_waits_for_a_better_primary_and_holds_back_what_is_worse() {
    let mut routes = routes([(1, 0); 4]);
    routes[2].is_backup = true;
    routes[2].rank = 1;
    routes[3].rank = 2;
    let awaiting = |rank| Selection { awaited_primary: Some(rank), ..Selection::default() };
    for mode in MODES {
        assert_eq!(choose(mode, &routes, awaiting(0), &[0]), Some(1));
        assert_eq!(choose(mode, &routes, awaiting(0), &[0, 1]), None);
        assert_eq!(choose(mode, &routes, awaiting(2), &[0, 1, 3]), Some(2));
    }
}

#[test]
fn short_connections_are_shared_by_weight_among_the_least_loaded() {
    for count in [6, 100, 1_024] {
        for weights in [[1, 1, 1], [1, 2, 7], [1, 1, 50]] {
            // The first half have long connections, and every fifth backend is drained.
            let backend = |at: usize| (weights[at % 3], u32::from(at < count / 2));
            let mut routes = routes((0..count).map(backend));
            routes.iter_mut().step_by(5).for_each(|route| route.eligibility = Excluded);
            for mode in [RoundRobin, LeastConnections] {
                let share = |route: &Route| {
                    let is_busy = mode == LeastConnections && route.backend.connections() > 0;
                    if is_busy || route.eligibility == Excluded {
                        0
                    } else {
                        2 * u32::from(route.weight)
                    }
                };
                let shares: Vec<_> = routes.iter().map(share).collect();
                assert_eq!(place(mode, &routes, shares.iter().sum(), Clients::Leave).0, shares);
            }
        }
    }
}

#[test]
fn long_connections_fill_the_backends_in_proportion_to_their_weights() {
    for count in [3, 100] {
        let routes = routes((0..count).map(|at| (1 + at % 3, u32::from(at % 7))));
        let open: u32 = routes.iter().map(|route| route.backend.connections()).sum();
        let total: u32 = routes.iter().map(|route| 20 * u32::from(route.weight)).sum();
        place(LeastConnections, &routes, total - open, Clients::Stay);
        for route in &routes {
            assert_eq!(route.backend.connections(), 20 * u32::from(route.weight));
        }
    }
}

#[test]
fn a_light_idle_backend_is_found_among_heavy_busy_ones() {
    let routes = routes((0..100).map(|at| if at == 40 { (1, 0) } else { (1_000, 1) }));
    let (counts, looks) = place(LeastConnections, &routes, 10, Clients::Leave);
    assert_eq!(counts[40], 10);
    assert!(looks <= 10 * 4 * 100, "{looks}");
}

#[test]
fn a_choice_among_a_thousand_backends_looks_at_a_few_on_average() {
    for mode in MODES {
        for clients in [Clients::Leave, Clients::Stay] {
            let mut routes = routes([(1, 3); 1_024]);
            routes[..500].iter_mut().for_each(|route| route.eligibility = Excluded);
            let (_, looks) = place(mode, &routes, 10_000, clients);
            assert!(looks <= 4 * 10_000, "{mode:?}: {looks}");
        }
    }
}
