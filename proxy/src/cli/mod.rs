//! Parses the command line and runs the command.
//!
//! The doc comments of the commands and their fields are the text of `--help`.

mod check;
mod connections;
mod doctor;
mod events;
mod installed;
mod orders;
mod reference;
mod short_names;
mod status;
mod terminal;
mod usage;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use hawser_health::AdminState;

use self::terminal::Terminal;
use self::usage::UsageError;
use crate::admin::client;
use crate::admin::protocol::{Request, SetAdminState, TimedOrderRequest};
use crate::config::{Config, Overrides, RunFlags};
use crate::failure::Failure;
use crate::{daemon, demo, log, upgrade};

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
    ///
    /// With no settings, it uses those of the running hawser, or else /etc/hawser/hawser.toml.
    Check(Box<RunFlags>),
    /// Examine this host and the backends, with the settings of run
    ///
    /// With no settings, it uses those of the running hawser, or else /etc/hawser/hawser.toml.
    Doctor {
        /// Print JSON, in a form that scripts can rely on
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        flags: Box<RunFlags>,
    },
    /// Show each backend's state, and why
    Status {
        /// Print JSON, in a form that scripts can rely on
        #[arg(long)]
        json: bool,
        /// Refresh every second
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        instance: InstanceArgs,
    },
    /// List the recent decisions, with their evidence
    Events {
        /// Print one JSON object on each line
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        instance: InstanceArgs,
    },
    /// List the open connections, oldest first
    Connections {
        /// Print one JSON object on each line
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        instance: InstanceArgs,
    },
    /// Send no new connections to a backend
    Drain(DisableArgs),
    /// Drain a backend, and reset its connections
    Evict(DisableArgs),
    /// Take back a drain or an eviction
    Enable(BackendArgs),
    /// Reset the connections that bypass hawser on a shared port, so that they return through it
    Reclaim(InstanceArgs),
    /// Apply the configuration file again, as SIGHUP does
    Reload(InstanceArgs),
    /// Hand the listeners and open connections over to a new binary
    Upgrade {
        /// The new binary [default: the path that the running hawser was started by]
        #[arg(long, value_name = "FILE")]
        binary: Option<PathBuf>,
        #[command(flatten)]
        instance: InstanceArgs,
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
struct InstanceArgs {
    /// The control socket [default: that of the only running hawser]
    #[arg(long, env = "HAWSER_CONTROL", value_name = "SOCKET")]
    control: Option<PathBuf>,
}

#[derive(Args)]
struct BackendArgs {
    /// HOST:PORT as status shows it, or a host for all its backends
    backend: String,
    /// Only in this service, such as api, supervisor or etcd on a node
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    #[command(flatten)]
    instance: InstanceArgs,
}

#[derive(Args)]
struct DisableArgs {
    #[command(flatten)]
    backend_args: BackendArgs,
    /// Even if no usable backend is left
    #[arg(long)]
    force: bool,
    /// Only for this long, and not while no other backend is usable [default: until enable]
    #[arg(long = "for", value_name = "TIME", allow_hyphen_values = true, value_parser = orders::parse_length)]
    length: Option<Duration>,
}

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    match parse_and_execute() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            Terminal::complain(&failure);
            upgrade::child::report_failure(&failure);
            ExitCode::from(failure.exit_code())
        }
    }
}

fn parse_and_execute() -> Result<(), Failure> {
    let matches = match Cli::command().try_get_matches() {
        Ok(matches) => matches,
        Err(error) if usage::is_help_or_version(&error) => error.exit(),
        Err(error) => return Err(UsageError::from(error).into()),
    };
    let cli = Cli::from_arg_matches(&matches).map_err(UsageError::from)?;
    let (_, command_matches) = matches.subcommand().expect("clap requires a command");
    execute(cli.command, command_matches)
}

fn execute(command: Command, matches: &ArgMatches) -> Result<(), Failure> {
    match command {
        Command::Run(flags) => {
            let overrides = Overrides::from_command_line(*flags, matches);
            let config = Config::load(&overrides)?;
            let _log = log::start(config.log_format, &config.log_level);
            daemon::run(config, overrides)
        }
        Command::Check(flags) => {
            let overrides = Overrides::from_command_line(*flags, matches);
            check::run(&installed::load_config(overrides, &["check"])?)
        }
        Command::Doctor { json, flags } => {
            let overrides = Overrides::from_command_line(*flags, matches);
            let command: &[&str] = if json { &["doctor", "--json"] } else { &["doctor"] };
            doctor::run(&installed::load_config(overrides, command)?, json)
        }
        Command::Status { json, watch, instance } => status::status(instance.control, json, watch),
        Command::Events { json, instance } => events::run(instance.control, json),
        Command::Connections { json, instance } => connections::run(instance.control, json),
        Command::Drain(args) => args.set_admin_state(AdminState::Drained),
        Command::Evict(args) => args.set_admin_state(AdminState::Evicted),
        Command::Enable(args) => args.clear_admin_state(),
        Command::Reclaim(instance) => instance.send(&Request::Reclaim),
        Command::Reload(instance) => instance.send(&Request::Reload),
        Command::Upgrade { binary, instance } => {
            // The running hawser has another working directory.
            let binary = binary
                .map(std::path::absolute)
                .transpose()
                .map_err(Failure::cannot("find --binary"))?;
            instance.send(&Request::Upgrade { binary })
        }
        Command::Demo => demo::run(),
        Command::Completions { shell } => reference::completions(Cli::command(), shell),
        Command::Man { directory } => reference::manual(Cli::command(), &directory),
    }
}

impl DisableArgs {
    fn set_admin_state(self, state: AdminState) -> Result<(), Failure> {
        let BackendArgs { backend, service, instance } = self.backend_args;
        let order = SetAdminState { backend, service, state: Some(state), force: self.force };
        match self.length {
            Some(length) => {
                instance.send(&Request::TimedOrder(TimedOrderRequest { order, length }))
            }
            None => instance.send(&Request::SetAdminState(order)),
        }
    }
}

impl BackendArgs {
    fn clear_admin_state(self) -> Result<(), Failure> {
        let Self { backend, service, instance } = self;
        instance.send(&Request::SetAdminState(SetAdminState {
            backend,
            service,
            state: None,
            force: false,
        }))
    }
}

impl InstanceArgs {
    /// Sends the request to the running hawser, and prints its reply.
    fn send(self, request: &Request) -> Result<(), Failure> {
        let lines: Vec<String> = client::ask(&client::find(self.control)?, request)?;
        let mut terminal = Terminal::new();
        for line in &lines {
            terminal.paragraph("", 0, line);
        }
        terminal.print()
    }
}
