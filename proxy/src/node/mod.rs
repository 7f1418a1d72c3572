//! Which ports to serve on an RKE2 or k3s node, worked out from its files.
//!
//! [`units`], [`settings`] and [`generated`] read; [`role`] and [`ports`] decide, and are pure.
//! Nothing here runs a program, writes, or keeps a token. Messages never quote a value.

mod config_file;
mod environment;
mod files;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod generated;
mod ports;
mod role;
mod settings;
#[cfg(test)]
mod tests;
mod units;

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use hawser_health::{CredentialFiles, Target};

use self::environment::Environment;
use self::files::{Problem, Root};
use self::generated::Generated;
use self::settings::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Distribution {
    Rke2,
    K3s,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum NodeRole {
    Agent,
    Server,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeOptions {
    pub(crate) distribution: Option<Distribution>,
    pub(crate) role: Option<NodeRole>,
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) config: Option<PathBuf>,
    /// More servers, or the only ones that k3s's `disable-apiserver-lb` leaves us.
    pub(crate) backends: Vec<Target>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Survey {
    /// `None` while a file is unreadable or malformed: keep what is held and take nothing new.
    /// The fields below `notes` then say nothing either.
    pub(crate) ports: Option<Vec<NodePort>>,
    /// Why a port is left alone. The same cause always has the same words.
    pub(crate) notes: Vec<String>,
    pub(crate) node_name: Option<String>,
    /// From the unit's environment, and empty unless `proxy_allowed`.
    pub(crate) proxy_variables: BTreeMap<String, String>,
    pub(crate) proxy_allowed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodePort {
    /// Upstream's name for the balancer on this port.
    pub(crate) name: String,
    pub(crate) kind: PortKind,
    pub(crate) listen: SocketAddr,
    /// May be empty, and never holds one of our own listeners.
    pub(crate) configured: Vec<Target>,
    pub(crate) backend_port: u16,
    pub(crate) supervisor_port: u16,
    /// For probes. The files need not exist yet.
    pub(crate) credentials: CredentialFiles,
    /// An identity that may watch Endpoints.
    pub(crate) watch_credentials: Option<CredentialFiles>,
    /// The built-in balancer's state file.
    pub(crate) upstream_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PortKind {
    /// Also k3s's single port, which carries the supervisor's traffic too.
    Api,
    Supervisor,
    Etcd,
}

/// Reads a few small files, and blocks while it does.
pub(crate) fn survey(options: &NodeOptions) -> Survey {
    survey_under(&Root::new(Path::new("/")), &Environment::own(), options)
}

fn survey_under(root: &Root, own: &Environment, options: &NodeOptions) -> Survey {
    look(root, own, options).unwrap_or_else(|Problem(cause)| Survey {
        notes: vec![format!("{cause}; until then hawser keeps the ports it has and takes no more")],
        ..Survey::default()
    })
}

fn look(root: &Root, own: &Environment, options: &NodeOptions) -> Result<Survey, Problem> {
    let units = units::find(root)?;
    let (distribution, role, unit) = match role::choose(options, &units, &installed(root)) {
        Ok(choice) => choice,
        Err(note) => {
            return Ok(Survey { ports: Some(Vec::new()), notes: vec![note], ..Survey::default() });
        }
    };
    let (arguments, unit_environment) = match unit {
        Some(unit) => (&unit.arguments[..], unit.environment.clone()),
        None => (&[][..], units::usual_environment(root, distribution, role)?),
    };
    let environment = own.clone().overridden_by(&unit_environment);
    let settings = Settings::read(root, distribution, role, options, arguments, &environment)?;
    let generated = Generated::read(root, distribution, &settings.data_dir);
    let (ports, notes) = ports::decide(&settings, &generated, &options.backends)?;

    let proxy_allowed = environment.allows_proxy(distribution);
    let proxy_variables =
        if proxy_allowed { unit_environment.proxy_variables() } else { BTreeMap::new() };
    let node_name = settings.node_name;
    Ok(Survey { ports: Some(ports), notes, node_name, proxy_variables, proxy_allowed })
}

fn installed(root: &Root) -> Vec<Distribution> {
    let has_files = |distribution: &Distribution| {
        let directories = ["/etc/rancher", "/var/lib/rancher"];
        directories.iter().any(|parent| root.join(parent).join(distribution.to_string()).exists())
    };
    Distribution::value_variants().iter().copied().filter(has_files).collect()
}

impl Distribution {
    /// The name of one of upstream's environment variables.
    fn variable(self, suffix: &str) -> String {
        format!("{}_{suffix}", self.to_string().to_uppercase())
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rke2 => "rke2",
            Self::K3s => "k3s",
        })
    }
}

/// A proxy's URL may hold a password.
impl fmt::Debug for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Survey")
            .field("ports", &self.ports)
            .field("notes", &self.notes)
            .field("node_name", &self.node_name)
            .field("proxy_variables", &self.proxy_variables.keys())
            .field("proxy_allowed", &self.proxy_allowed)
            .finish()
    }
}
