//! Prints the simulated figures of `docs/performance.md`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use clap::{Parser, ValueEnum};
use hawser_sim::experiments::fleet::{self, Disruption, Report};
use hawser_sim::experiments::link::{false_resets, time_to_leave};
use hawser_sim::experiments::pairs::{self, First, HANGS};
use hawser_sim::experiments::rebalance::{self, Scenario};
use hawser_sim::{Clients, Condition, Link, Rule, Setup, millis, seconds};

const CLIENTS: [(&str, Clients); 3] =
    [("idle", Clients::IDLE), ("every 10 s", Clients::OCCASIONAL), ("busy", Clients::BUSY)];
/// A fault is quick to simulate, so it gets this many times the seeds.
const FAULTS_PER_SEED: u64 = 10;

/// Prints the simulated figures of docs/performance.md as Markdown tables.
#[derive(Parser)]
struct Flags {
    /// Print only this table
    table: Option<Table>,
    /// Seeds for each link
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Simulated hours for each seed
    #[arg(long, default_value_t = 24)]
    hours: u64,
    /// Nodes in the fleet
    #[arg(long, default_value_t = 5_000, value_parser = clap::value_parser!(u16).range(2..))]
    nodes: u16,
    /// Seeds for each disruption of the fleet
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..))]
    fleet_seeds: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Table {
    Failover,
    Pairs,
    Links,
    Fleet,
    Rebalance,
    RebalanceSlow,
}

fn main() {
    let flags = Flags::parse();
    for &table in Table::value_variants() {
        if flags.table.is_some_and(|wanted| wanted != table) {
            continue;
        }
        match table {
            Table::Failover => print_failover(&flags),
            Table::Pairs => print_pairs(&flags),
            Table::Links => print_links(&flags),
            Table::Fleet => print_fleet(&flags),
            Table::Rebalance => print_rebalance(&flags, false),
            Table::RebalanceSlow => print_rebalance(&flags, true),
        }
        println!();
    }
}

fn print_failover(flags: &Flags) {
    println!("| Client | Power-off | Freeze | Lost etcd |\n|---|---|---|---|");
    for (name, clients) in CLIENTS.into_iter().chain([("watching", Clients::WATCHING)]) {
        let setup = Setup { clients, ..Setup::default() };
        let faults = [Condition::PoweredOff, Condition::Frozen, Condition::LostEtcd];
        println!(
            "| {name} | {} |",
            faults.map(|fault| median_and_worst_failover(flags, setup, fault)).join(" | ")
        );
    }
}

/// Each figure is the worst of the seeds, for a busy client and for one that only watches.
fn print_pairs(flags: &Flags) {
    println!("| First fault | {} |", HANGS.map(|fault| format!("{fault:?}")).join(" | "));
    println!("|---|{}", "---|".repeat(HANGS.len()));
    for first in First::all() {
        let cells = HANGS.map(|second| {
            let [busy, watching] = [Clients::BUSY, Clients::WATCHING].map(|clients| {
                let run = |seed| pairs::time_to_leave(clients, first, second, seed);
                in_parallel(flags.seeds, run).into_iter().fold(Duration::ZERO, Ord::max)
            });
            format!("{:.2} s, {:.2} s", busy.as_secs_f32(), watching.as_secs_f32())
        });
        println!("| {first:?} | {} |", cells.join(" | "));
    }
}

fn print_links(flags: &Flags) {
    println!("| Round trip | Loss | Client | False resets | Power-off left after |");
    println!("|---|---|---|---|---|");
    let satellite = CLIENTS.map(|clients| (Link::SATELLITE, clients));
    let others = [(100, 0.05), (1, 0.05), (1, 0.01)]
        .map(|(round_trip, loss)| (Link { round_trip: millis(round_trip), loss }, CLIENTS[0]));
    for (link, (name, clients)) in satellite.into_iter().chain(others) {
        let setup = Setup { link, clients, ..Setup::default() };
        let duration = seconds(flags.hours * 3_600);
        let resets = in_parallel(flags.seeds, |seed| false_resets(setup, seed, duration));
        println!(
            "| {} ms | {}% | {name} | {} | {} |",
            link.round_trip.as_millis(),
            link.loss * 100.0,
            resets.iter().sum::<usize>(),
            median_and_worst_failover(flags, setup, Condition::PoweredOff)
        );
    }
}

fn median_and_worst_failover(flags: &Flags, setup: Setup, fault: Condition) -> String {
    let seeds = flags.seeds * FAULTS_PER_SEED;
    let mut times = in_parallel(seeds, |seed| time_to_leave(setup, seed, fault));
    times.sort();
    let median = times[times.len() / 2].as_secs_f32();
    let worst = times[times.len() - 1].as_secs_f32();
    format!("{median:.1} s ({worst:.1} s)")
}

/// Each figure is the worst of the seeds.
fn print_fleet(flags: &Flags) {
    println!(
        "| Disruption | Rule | Load | Resets | On healthy servers | In the last minute | Reconnects \
         | Longest cut off | New connections off even | Established |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    for disruption in [Disruption::Stall, Disruption::RollingRestart, Disruption::RollingCrash] {
        // A cascade is slow to simulate, and one is enough.
        for (rule, seeds) in [(Rule::Judge, flags.fleet_seeds), (Rule::Naive, 1)] {
            let nodes = flags.nodes.into();
            let runs = in_parallel(seeds, |seed| fleet::run(nodes, rule, disruption, seed));
            let most = |count: fn(&Report) -> usize| runs.iter().map(count).fold(0, usize::max);
            let skewed = runs.iter().max_by_key(|run| run.connections.iter().max());
            println!(
                "| {disruption:?} | {rule:?} | {:.0}% | {} | {} | {} | {} | {:.1} s | {:.1}% | {:?} |",
                runs[0].load * 100.0,
                most(|run| run.resets),
                most(|run| run.bystander_resets),
                most(|run| run.late_resets),
                most(|run| run.reconnects.iter().sum()),
                runs.iter()
                    .map(|run| run.longest_wait)
                    .fold(Duration::ZERO, Ord::max)
                    .as_secs_f32(),
                runs.iter().map(Report::unevenness).fold(0.0, f64::max) * 100.0,
                skewed.expect("there is a seed").connections,
            );
        }
    }
}

/// The figures are of one run, with seed 0.
fn print_rebalance(flags: &Flags, target_gets_slow: bool) {
    println!(
        "| Before | After | Off even | Moves in each minute | Most for one node | Requests cut \
         | Moves to a slow server |"
    );
    println!("|---|---|---|---|---|---|---|");
    let run = rebalance::run(Scenario { nodes: flags.nodes.into(), target_gets_slow }, 0);
    println!(
        "| {:?} | {:?} | {:.1}% | {:?} | {} | {} | {} |",
        run.before,
        run.after,
        run.unevenness() * 100.0,
        run.moves_by_minute,
        run.most_moves_of_a_node,
        run.requests_cut,
        run.moves_while_slow,
    );
}

/// Calls `run` for each seed on all cores, and returns the results in the order of the seeds.
fn in_parallel<T: Send>(seeds: u64, run: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut results = Vec::new();
        loop {
            let seed = next.fetch_add(1, Relaxed) as u64;
            if seed >= seeds {
                return results;
            }
            results.push((seed, run(seed)));
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a run failed")).collect()
    });
    results.sort_by_key(|&(seed, _)| seed);
    results.into_iter().map(|(_, result)| result).collect()
}
