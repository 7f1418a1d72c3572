//! Benchmarks of hawser, with its peers measured in the same run.

mod failover;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Failover time, probe cost and false resets against tuned HAProxy, on a real control plane.
    ///
    /// Needs root, Kubernetes, etcd and HAProxy. `tests/run --exec` provides the programs.
    Failover(failover::Options),
}

fn main() -> anyhow::Result<()> {
    match Cli::parse().command {
        Command::Failover(options) => failover::run(&options),
    }
}
