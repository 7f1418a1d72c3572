//! Benchmarks of hawser, with its peers measured in the same run.

mod compare;
mod failover;
mod health;
mod load;
mod meter;
mod soak;
mod table;
mod uring_relay;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// A load generator that checks every byte, and its backend, for use with any TCP proxy.
    Load(load::Options),
    /// CPU, latency, memory and eviction against HAProxy, nginx and Go, with each target's verdict.
    ///
    /// Needs root and two cores. `tests/run --exec` provides the programs.
    Compare(compare::Options),
    /// Failover time, probe cost and false resets against tuned HAProxy, on a real control plane.
    ///
    /// Needs root, Kubernetes, etcd and HAProxy. `tests/run --exec` provides the programs.
    Failover(failover::Options),
    /// The health thread's CPU for each backend, from 25 backends to 2,500.
    Health(health::Options),
    /// Checked traffic through hawser while backends fail and it is reloaded and upgraded.
    Soak(soak::Options),
    /// The plain tokio-uring relay that `compare` starts.
    #[command(hide = true)]
    UringRelay(uring_relay::Options),
}

fn main() -> anyhow::Result<()> {
    match Cli::parse().command {
        Command::Load(options) => load::run(&options),
        Command::Compare(options) => compare::run(&options),
        Command::Failover(options) => failover::run(&options),
        Command::Health(options) => health::run(&options),
        Command::Soak(options) => soak::run(&options),
        Command::UringRelay(options) => uring_relay::run(&options),
    }
}
