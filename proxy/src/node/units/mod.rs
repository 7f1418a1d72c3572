//! The services that run RKE2 or k3s, as the init system's files show them.

mod openrc;
mod systemd;

use std::collections::BTreeSet;
use std::path::Path;

use clap::ValueEnum;

use super::environment::{Environment, Syntax};
use super::files::{self, Problem, Root};
use super::settings::Value;
use super::{Distribution, NodeRole};

/// The names that upstream's installers give. `k3s` is left out: many use it for an agent too.
const USUAL_NAMES: [(&str, NodeRole); 3] = [
    ("rke2-agent", NodeRole::Agent),
    ("rke2-server", NodeRole::Server),
    ("k3s-agent", NodeRole::Agent),
];

/// Not `Debug`: arguments and environment may hold the join token.
pub(super) struct Unit {
    pub(super) name: String,
    pub(super) distribution: Distribution,
    /// `None` if a wrapper hides the subcommand and the name does not tell.
    pub(super) role: Option<NodeRole>,
    pub(super) enabled: bool,
    pub(super) running: bool,
    pub(super) arguments: Vec<Value>,
    pub(super) environment: Environment,
}

/// What a unit file or init script says to run.
#[derive(Default)]
struct Launch {
    command: Vec<Value>,
    environment: Environment,
}

#[derive(Default)]
struct Activity {
    enabled: BTreeSet<String>,
    running: BTreeSet<String>,
}

type ReadLaunch = fn(&Root, &str) -> Result<Option<Launch>, Problem>;

/// Those that are enabled or running, and those installed under a usual name.
pub(super) fn find(root: &Root) -> Result<Vec<Unit>, Problem> {
    let mut units = Vec::new();
    for (Activity { enabled, running }, read_launch) in [
        (systemd::activity(root)?, systemd::launch as ReadLaunch),
        (openrc::activity(root)?, openrc::launch),
    ] {
        let mut names: BTreeSet<_> = enabled.union(&running).map(String::as_str).collect();
        names.extend(USUAL_NAMES.map(|(name, _)| name).into_iter().chain(["k3s"]));
        for name in names {
            let Some(distribution) = distribution_of(name) else { continue };
            let (enabled, running) = (enabled.contains(name), running.contains(name));
            let launch = read_launch(root, name)?.or_else(|| running.then(Launch::default));
            let Some(Launch { command, environment }) = launch else { continue };
            let Some((role, arguments)) = interpret(name, command) else { continue };
            let name = name.to_owned();
            units.push(Unit { name, distribution, role, enabled, running, arguments, environment });
        }
    }
    Ok(units)
}

/// For a role with no unit yet: the files that upstream's unit will read.
pub(super) fn usual_environment(
    root: &Root,
    distribution: Distribution,
    role: NodeRole,
) -> Result<Environment, Problem> {
    let (name, directory) = match (distribution, role) {
        (Distribution::Rke2, NodeRole::Agent) => ("rke2-agent", "/usr/local/lib/systemd/system"),
        (Distribution::Rke2, NodeRole::Server) => ("rke2-server", "/usr/local/lib/systemd/system"),
        (Distribution::K3s, NodeRole::Agent) => ("k3s-agent", "/etc/systemd/system"),
        (Distribution::K3s, NodeRole::Server) => ("k3s", "/etc/systemd/system"),
    };
    let suffix = if distribution == Distribution::K3s { "service.env" } else { "env" };
    let mut environment = Environment::default();
    for path in [
        format!("/etc/default/{name}"),
        format!("/etc/sysconfig/{name}"),
        format!("{directory}/{name}.{suffix}"),
    ] {
        environment.load(root, &root.join(path), Syntax::Systemd)?;
    }
    Ok(environment)
}

fn distribution_of(name: &str) -> Option<Distribution> {
    Distribution::from_str(name.split(['-', '@']).next()?, false).ok()
}

/// The role and the arguments after it, or `None` for a namesake such as `k3s-backup`.
fn interpret(name: &str, mut command: Vec<Value>) -> Option<(Option<NodeRole>, Vec<Value>)> {
    let is_program = |word: &Value| {
        Path::new(&word.text).file_name().is_some_and(|name| name == "k3s" || name == "rke2")
    };
    let mut words = command.iter().enumerate().skip_while(|(_, word)| !is_program(word)).skip(1);
    let subcommand = words
        .find_map(|(at, word)| NodeRole::from_str(&word.text, false).ok().map(|role| (at, role)));
    match (subcommand, USUAL_NAMES.iter().find(|(usual, _)| *usual == name)) {
        (Some((at, role)), _) => Some((Some(role), command.split_off(at + 1))),
        (None, Some((_, role))) => Some((Some(*role), Vec::new())),
        (None, None) => (name == "k3s").then(|| (None, Vec::new())),
    }
}

/// The names in each of `parent`'s directories that `wanted` accepts.
fn names_below(parent: &Path, wanted: fn(&str) -> bool) -> Result<Vec<String>, Problem> {
    let mut names = Vec::new();
    for directory in files::list(parent)?.iter().filter(|name| wanted(name)) {
        names.extend(files::list(&parent.join(directory))?);
    }
    Ok(names)
}
