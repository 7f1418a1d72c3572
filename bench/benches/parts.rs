//! Times the connection table, eviction, the choice of a backend and the judge, each on its own.

use std::hint::black_box;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use hawser_dataplane::bench_support::{List, RouteIndex, Selection, Table, next_route};
use hawser_dataplane::{Backend, BalanceMode, Route};
use hawser_health::judge::{Action, Judge, Outcome, Policy, Role, Tests, Traffic};
use hawser_net::Address;
use hawser_net::egress::DialTarget;

/// This stands in for a connection's entry, and is of about the same size.
type Entry = [u64; 24];

const TABLE_SIZES: [usize; 2] = [100, 9_000];
const BACKEND_COUNTS: [u16; 2] = [3, 64];

fn open(table: &mut Table<Entry>, list: &mut List, count: usize) {
    for _ in 0..count {
        let slot = table.reserve();
        table.put(slot, Entry::default());
        table.link(list, slot);
    }
}

fn close_all(table: &mut Table<Entry>, list: &mut List) {
    while let Some(slot) = list.first() {
        black_box(table.take(slot));
        table.unlink(list, slot);
        table.free(slot);
    }
}

/// Times the bookkeeping alone. `hawser-bench compare` times an eviction with its system calls.
fn connections(criterion: &mut Criterion) {
    for (name, count) in [("open and close one among", 1), ("open and evict ten among", 10)] {
        for others in TABLE_SIZES {
            let mut table = Table::default();
            let mut other_backend = List::default();
            let mut backend = List::default();
            open(&mut table, &mut other_backend, others);
            criterion.bench_function(&format!("{name}/{others}"), |bencher| {
                bencher.iter(|| {
                    open(&mut table, &mut backend, count);
                    close_all(&mut table, &mut backend);
                });
            });
        }
    }
}

fn address(port: u16) -> Address {
    SocketAddr::from(([127, 0, 0, 1], port)).into()
}

fn backend_choice(criterion: &mut Criterion) {
    for count in [3, 64, 1_024] {
        for (name, mode, weights) in [
            ("affinity", BalanceMode::Affinity, 1),
            ("round robin", BalanceMode::RoundRobin, 1),
            ("weighted round robin", BalanceMode::RoundRobin, 100),
            ("least connections", BalanceMode::LeastConnections, 1),
            ("weighted least connections", BalanceMode::LeastConnections, 100),
        ] {
            let route = |port| {
                let backend = Arc::new(Backend::new(address(port), 1, Instant::now()));
                let target = DialTarget { dial: None, proxy: None };
                Route { weight: 1 + port % weights, ..Route::new(backend, target) }
            };
            let routes: Vec<_> = (1..=count).map(route).collect();
            let index = RouteIndex::new(mode, &routes);
            let mut selection = Selection::default();
            criterion.bench_function(&format!("choose by {name}/{count}"), |bencher| {
                bencher.iter(|| {
                    selection.turn += 1;
                    next_route(black_box(&routes), &index, selection, |_| true)
                });
            });
        }
    }
}

/// Times one step at the judge's own deadline, with healthy backends that answer at once.
fn judge_step(criterion: &mut Criterion) {
    for count in BACKEND_COUNTS {
        let policy = Policy {
            failover_after: Duration::from_secs(1),
            tests: Tests::Both,
            refuse_unready: false,
        };
        let mut judge = Judge::new(Instant::now(), policy, 1);
        let backends: Vec<_> = (1..=count).map(|port| (address(port), Role::Member)).collect();
        judge.set_backends(judge.deadline(), &backends);
        criterion.bench_function(&format!("judge a step/{count}"), |bencher| {
            bencher.iter(|| {
                let now = judge.deadline();
                for action in judge.step(now, |_| Traffic { open: 1, heard_at: None }) {
                    if let Action::Ask(probe) = action {
                        judge.on_answer(
                            now,
                            probe,
                            Outcome::Passed,
                            Some(Duration::from_millis(1)),
                        );
                    }
                }
            });
        });
    }
}

criterion_group!(parts, connections, backend_choice, judge_step);
criterion_main!(parts);
