//! Finds the services that run RKE2 or k3s, from the init system's files.

mod init_system;
mod openrc;
mod systemd;

use std::collections::BTreeSet;
use std::path::Path;

use self::init_system::{ActiveUnits, InitSystem, UnitDefinition};
use self::openrc::OpenRc;
use self::systemd::Systemd;
use super::environment::{Environment, Syntax};
use super::error::NodeError;
use super::files::Root;
use super::options::{Distribution, NodeRole};
use super::origin::SourcedText;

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
    /// The arguments after the subcommand.
    pub(super) arguments: Vec<SourcedText>,
    pub(super) environment: Environment,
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
            units.extend(read_unit(root, init_system, &active, name)?);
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
) -> Result<Option<Unit>, NodeError> {
    let Some(distribution) = distribution_of(name) else { return Ok(None) };
    let running = active.running.contains(name);
    let UnitDefinition { mut command, environment } = match init_system.definition(root, name)? {
        Some(definition) => definition,
        None if running => UnitDefinition::default(),
        None => return Ok(None),
    };
    let standard_unit = STANDARD_UNITS.iter().find(|(standard, _)| *standard == name);
    let (role, arguments) = match (find_subcommand(&command), standard_unit) {
        (Some((index, role)), _) => (Some(role), command.split_off(index + 1)),
        (None, Some((_, implied_role))) => (*implied_role, Vec::new()),
        (None, None) => return Ok(None),
    };
    Ok(Some(Unit {
        name: name.to_owned(),
        distribution,
        role,
        enabled: active.enabled.contains(name),
        running,
        arguments,
        environment,
    }))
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
        environment.load(root, &root.join(path), Syntax::Systemd)?;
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

/// Returns the index and role of the first `agent` or `server` after the program's name.
fn find_subcommand(command: &[SourcedText]) -> Option<(usize, NodeRole)> {
    let is_program = |argument: &SourcedText| {
        Path::new(&argument.text).file_name().is_some_and(|name| name == "k3s" || name == "rke2")
    };
    let program_index = command.iter().position(is_program)?;
    for (index, argument) in command.iter().enumerate().skip(program_index + 1) {
        match argument.text.as_str() {
            "agent" => return Some((index, NodeRole::Agent)),
            "server" => return Some((index, NodeRole::Server)),
            _ => {}
        }
    }
    None
}
