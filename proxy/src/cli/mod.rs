//! The command line.

mod check;
mod doctor;
mod reference;
mod status;
mod terminal;
pub(crate) mod usage;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use hawser_health::AdminState;

use self::terminal::Terminal;
use crate::admin::client;
use crate::admin::protocol::Request;
use crate::config::{Config, Overrides, RunFlags};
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
    /// Validate the settings of run, and print them in full
    Check(Box<RunFlags>),
    /// Examine this host and the backends, with the settings of run
    Doctor(Box<RunFlags>),
    /// Show each backend's state, and why
    Status {
        /// Print JSON, in a form that scripts can rely on
        #[arg(long)]
        json: bool,
        /// Refresh every second
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        instance: Instance,
    },
    /// List the recent decisions, with their evidence
    Events {
        /// Print one JSON object on each line
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        instance: Instance,
    },
    /// Send no new connections to a backend
    Drain(Removal),
    /// Drain a backend, and reset its connections
    Evict(Removal),
    /// Take back a drain or an eviction
    Enable(Order),
    /// Apply the configuration file again, as SIGHUP does
    Reload(Instance),
    /// Hand the listeners and open connections over to a new binary
    Upgrade {
        /// The new binary [default: the path that the running hawser was started by]
        #[arg(long, value_name = "FILE")]
        binary: Option<PathBuf>,
        #[command(flatten)]
        instance: Instance,
    },
    /// Show a failover between three embedded backends
    Demo,
    /// Print the script that completes hawser's commands in a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Write a manual page for each command
    Man {
        /// Where to write them; it is made if it is missing
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
}

#[derive(Args)]
struct Instance {
    /// The control socket [default: that of the only running hawser]
    #[arg(long, env = "HAWSER_CONTROL", value_name = "SOCKET")]
    control: Option<PathBuf>,
}

#[derive(Args)]
struct Order {
    /// HOST:PORT as status shows it, or a host for all its backends
    backend: String,
    /// Only in this service
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    #[command(flatten)]
    instance: Instance,
}

#[derive(Args)]
struct Removal {
    #[command(flatten)]
    order: Order,
    /// Even if no usable backend is left
    #[arg(long)]
    force: bool,
}

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    match Cli::command()
        .try_get_matches()
        .map_err(usage::explain)
        .and_then(|matches| execute(&matches))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            Terminal::complain(&failure);
            daemon::report_failure(&failure);
            ExitCode::from(failure.exit_code())
        }
    }
}

fn execute(matches: &ArgMatches) -> Result<(), Failure> {
    let given =
        || matches.subcommand().map(|(_, matches)| Overrides::given(matches)).unwrap_or_default();
    match Cli::from_arg_matches(matches).map_err(usage::explain)?.command {
        Command::Run(_) => {
            let config = Config::load(&given())?;
            let _log = log::start(config.log_format).map_err(Failure::cannot("start the log"))?;
            daemon::run(config, given())
        }
        Command::Check(_) => check::run(&Config::load(&given())?),
        Command::Doctor(_) => doctor::run(&Config::load(&given())?),
        Command::Status { json, watch, instance } => status::status(instance.control, json, watch),
        Command::Events { json, instance } => status::events(instance.control, json),
        Command::Drain(Removal { order, force }) => order.give(Some(AdminState::Drained), force),
        Command::Evict(Removal { order, force }) => order.give(Some(AdminState::Evicted), force),
        Command::Enable(order) => order.give(None, false),
        Command::Reload(instance) => instance.ask(&Request::Reload),
        Command::Upgrade { binary, instance } => {
            let binary = binary
                .map(std::path::absolute)
                .transpose()
                .map_err(Failure::cannot("find --binary"))?;
            instance.ask(&Request::Upgrade { binary })
        }
        Command::Demo => demo::run(),
        Command::Completions { shell } => reference::completions(Cli::command(), shell),
        Command::Man { directory } => reference::manual(Cli::command(), &directory),
    }
}

impl Order {
    fn give(self, word: Option<AdminState>, force: bool) -> Result<(), Failure> {
        self.instance.ask(&Request::Order {
            backend: self.backend,
            service: self.service,
            word,
            force,
        })
    }
}

impl Instance {
    fn ask(self, request: &Request) -> Result<(), Failure> {
        let lines: Vec<String> = client::ask(&client::find(self.control)?, request)?;
        let mut terminal = Terminal::new();
        lines.iter().for_each(|line| terminal.paragraph("", 0, line));
        terminal.print()
    }
}
