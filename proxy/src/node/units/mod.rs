//! Finds the services that run RKE2 or k3s, from the init system's files.

mod init_system;
mod invocation;
mod openrc;
mod systemd;

use std::collections::BTreeSet;
use std::path::PathBuf;

use self::init_system::{ActiveUnits, InitSystem, UnitDefinition};
use self::invocation::Invocation;
use self::openrc::OpenRc;
use self::systemd::{Systemd, environment_file};
use super::environment::{Environment, is_variable_name};
use super::error::NodeError;
use super::files::Root;
use super::options::{Distribution, NodeRole};
use super::origin::{Origin, SourcedText};

/// The names that RKE2's and k3s's installers give to units, and the role that each implies. `k3s`
/// implies none, because many people use that name for an agent too.
const STANDARD_UNITS: [(&str, Option<NodeRole>); 4] = [
    ("rke2-agent", Some(NodeRole::Agent)),
    ("rke2-server", Some(NodeRole::Server)),
    ("k3s-agent", Some(NodeRole::Agent)),
    ("k3s", None),
];

/// It is not `Debug`, because the arguments and the environment may hold the join token.
pub(super) struct Unit {
    pub(super) name: String,
    pub(super) distribution: Distribution,
    /// `None` if a wrapper script hides the subcommand and the unit's name implies no role.
    pub(super) role: Option<NodeRole>,
    pub(super) enabled: bool,
    pub(super) running: bool,
    /// Nothing but the start of its name suggests that this unit runs an agent or a server.
    pub(super) may_be_unrelated: bool,
    /// The error matters only if this unit turns out to be the node's service.
    pub(super) launch: Result<Launch, NodeError>,
}

/// How a unit starts RKE2 or k3s.
#[derive(Default)]
pub(super) struct Launch {
    /// The arguments after the subcommand.
    pub(super) arguments: Vec<SourcedText>,
    pub(super) environment: Environment,
    pub(super) working_directory: Option<PathBuf>,
    /// A shell or a script runs the program, so its arguments are unknown.
    pub(super) is_hidden: bool,
    pub(super) unknown_specifier: Option<Origin>,
}

impl Unit {
    pub(super) fn is_active(&self) -> bool {
        self.enabled || self.running
    }
}

/// Returns the units that are enabled or running, and those installed under a standard name.
pub(super) fn find(root: &Root) -> Result<Vec<Unit>, NodeError> {
    let mut units = Vec::new();
    let init_systems: [&dyn InitSystem; 2] = [&Systemd, &OpenRc];
    for init_system in init_systems {
        let active = init_system.active_units(root)?;
        let mut names: BTreeSet<_> =
            active.enabled.union(&active.running).map(String::as_str).collect();
        names.extend(STANDARD_UNITS.map(|(name, _)| name));
        for name in names {
            units.extend(read_unit(root, init_system, &active, name));
        }
    }
    Ok(units)
}

/// Returns `None` if the unit does not exist, or does not run an agent or a server. `k3s-backup`,
/// for example, only has a similar name.
fn read_unit(
    root: &Root,
    init_system: &dyn InitSystem,
    active: &ActiveUnits,
    name: &str,
) -> Option<Unit> {
    let distribution = distribution_of(name)?;
    let running = active.running.contains(name);
    let (shown_role, launch) = match init_system.definition(root, name) {
        Ok(Some(definition)) => interpret(definition)?,
        Ok(None) if running => (None, Ok(Launch { is_hidden: true, ..Launch::default() })),
        Ok(None) => return None,
        Err(error) => (None, Err(error)),
    };
    let standard_unit = STANDARD_UNITS.iter().find(|(standard, _)| *standard == name);
    let implied_role = standard_unit.and_then(|(_, role)| *role);
    Some(Unit {
        name: name.to_owned(),
        distribution,
        role: shown_role.or(implied_role),
        enabled: active.enabled.contains(name),
        running,
        may_be_unrelated: shown_role.is_none() && standard_unit.is_none(),
        launch,
    })
}

/// Returns the role that the command shows, and how it starts the program.
fn interpret(definition: UnitDefinition) -> Option<(Option<NodeRole>, Result<Launch, NodeError>)> {
    let UnitDefinition { command, environment, working_directory, unknown_specifier } = definition;
    let launch = Launch { environment, working_directory, unknown_specifier, ..Launch::default() };
    match invocation::classify(&command) {
        Invocation::Direct { role, before, arguments } => {
            Some((Some(role), launch.with_command(before, arguments)))
        }
        Invocation::Hidden(role) => Some((role, Ok(Launch { is_hidden: true, ..launch }))),
        Invocation::OtherSubcommand => None,
    }
}

impl Launch {
    /// The words `before` the program may set variables, as in `env NAME=value k3s agent`.
    fn with_command(
        mut self,
        before: &[SourcedText],
        arguments: &[SourcedText],
    ) -> Result<Self, NodeError> {
        for word in before {
            if let Some((name, value)) = word.text.split_once('=')
                && is_variable_name(name)
            {
                self.environment.set(name, value, &word.origin)?;
            }
        }
        self.arguments = arguments.to_vec();
        Ok(self)
    }
}

/// Reads the environment files that the standard unit will read, for a role with no unit yet.
pub(super) fn default_environment(
    root: &Root,
    distribution: Distribution,
    role: NodeRole,
) -> Result<Environment, NodeError> {
    let name = match (distribution, role) {
        (Distribution::Rke2, NodeRole::Agent) => "rke2-agent",
        (Distribution::Rke2, NodeRole::Server) => "rke2-server",
        (Distribution::K3s, NodeRole::Agent) => "k3s-agent",
        (Distribution::K3s, NodeRole::Server) => "k3s",
    };
    let beside_unit = match distribution {
        Distribution::Rke2 => format!("/usr/local/lib/systemd/system/{name}.env"),
        Distribution::K3s => format!("/etc/systemd/system/{name}.service.env"),
    };
    let mut environment = Environment::default();
    for path in [format!("/etc/default/{name}"), format!("/etc/sysconfig/{name}"), beside_unit] {
        environment_file::load(root, &path, &mut environment)?;
    }
    Ok(environment)
}

fn distribution_of(unit_name: &str) -> Option<Distribution> {
    match unit_name.split(['-', '@']).next()? {
        "rke2" => Some(Distribution::Rke2),
        "k3s" => Some(Distribution::K3s),
        _ => None,
    }
}
