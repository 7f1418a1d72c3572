//! The command line.

mod usage;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::{Config, RunFlags};
use crate::failure::Failure;
use crate::{daemon, demo, log};

/// A node-local TCP load balancer that leaves a bad server in about a second
#[derive(Parser)]
#[command(name = "hawser", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve in the foreground until SIGTERM
    Run(Box<RunFlags>),
    /// Show a failover between three embedded backends
    Demo,
}

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    match Cli::try_parse().map_err(usage::explain).and_then(|cli| execute(cli.command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            // One line, whatever a file name holds.
            let sentence = failure.to_string().replace(char::is_control, " ");
            let _ = writeln!(std::io::stderr(), "hawser: {sentence}");
            ExitCode::from(failure.exit_code())
        }
    }
}

fn execute(command: Command) -> Result<(), Failure> {
    match command {
        Command::Run(flags) => {
            let config = Config::from_flags(*flags)?;
            let _log = log::start(config.log_format).map_err(Failure::cannot("start the log"))?;
            daemon::run(config)
        }
        Command::Demo => demo::run(),
    }
}
