//! A survey reads the node's files once, and selects the ports to serve.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use clap::ValueEnum;
use hawser_net::Target;

use super::environment::Environment;
use super::error::NodeError;
use super::files::Root;
use super::node_port::{NodePort, PortKind};
use super::note::{Note, RoleError};
use super::options::{Distribution, NodeOptions, NodeRole};
use super::role::{self, DetectedRole};
use super::runtime_files::RuntimeFiles;
use super::settings::NodeSettings;
use super::units::{Launch, Unit};
use super::{port_selection, units};

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Survey {
    /// `None` while a file is unreadable or malformed. The caller then keeps the ports that it has
    /// and takes no others, and only `notes` is filled in.
    pub(crate) ports: Option<Vec<NodePort>>,
    pub(crate) notes: Vec<Note>,
    pub(crate) node_name: Option<String>,
    /// The proxy variables of the unit's environment. It is empty unless `proxy_allowed` is true.
    pub(crate) proxy_variables: BTreeMap<String, String>,
    pub(crate) proxy_allowed: bool,
    /// If this server is exempt from the proxy, RKE2 or k3s uses the proxy for no server.
    pub(crate) first_server: Option<Target>,
    pub(crate) is_etcd_only: bool,
}

impl Survey {
    pub(crate) fn has_port(&self, kind: PortKind) -> bool {
        self.ports.iter().flatten().any(|port| port.kind == kind)
    }
}

/// Reads a few small files, and blocks while it does.
pub(crate) fn survey(options: &NodeOptions) -> Survey {
    survey_under(&Root::new(Path::new("/")), &Environment::of_this_process(), options)
}

pub(super) fn survey_under(
    root: &Root,
    process_environment: &Environment,
    options: &NodeOptions,
) -> Survey {
    match try_survey(root, process_environment, options) {
        Ok(survey) => survey,
        Err(error) => Survey { notes: vec![Note::SurveyFailed(error)], ..Survey::default() },
    }
}

fn try_survey(
    root: &Root,
    process_environment: &Environment,
    options: &NodeOptions,
) -> Result<Survey, NodeError> {
    let units = units::find(root)?;
    let DetectedRole { distribution, role, unit } =
        match role::detect(options, &units, &installed_distributions(root)) {
            Ok(detected) => detected,
            Err(RoleError::UnitUnusable(error)) => return Err(error),
            Err(error) => {
                let notes = vec![Note::RoleUnclear(error)];
                return Ok(Survey { ports: Some(Vec::new()), notes, ..Survey::default() });
            }
        };
    let default_launch;
    let launch = match unit {
        Some(unit) => unit.launch.as_ref().map_err(Clone::clone)?,
        None => {
            let environment = units::default_environment(root, distribution, role)?;
            default_launch = Launch { environment, ..Launch::default() };
            &default_launch
        }
    };
    let environment = process_environment.clone().overridden_by(&launch.environment);
    let settings = NodeSettings::read(root, distribution, role, options, launch, &environment)?;
    let runtime_files = RuntimeFiles::read(distribution, &settings.data_dir);
    let selection = port_selection::select(&settings, &runtime_files, &options.backends)?;

    let mut notes = Vec::new();
    if let Some(unit) = unit
        && launch.is_hidden
    {
        notes.extend(hidden_command_note(unit, options, &settings, &selection.ports));
    }
    notes.extend(launch.unknown_specifier.clone().map(Note::UnknownSpecifier));
    notes.extend(selection.notes);

    let proxy_allowed = environment.allows_proxy(distribution);
    let proxy_variables =
        if proxy_allowed { launch.environment.proxy_variables() } else { BTreeMap::new() };
    Ok(Survey {
        ports: Some(selection.ports),
        notes,
        first_server: settings.first_server(),
        is_etcd_only: role == NodeRole::Server && settings.disable_apiserver,
        node_name: settings.node_name,
        proxy_variables,
        proxy_allowed,
    })
}

/// Returns `None` if hawser's flags stand in for the hidden arguments, and nothing is lacking.
fn hidden_command_note(
    unit: &Unit,
    options: &NodeOptions,
    settings: &NodeSettings,
    ports: &[NodePort],
) -> Option<Note> {
    // RKE2 and k3s make this directory as they start, before they reach any server.
    let lacks_data_dir = unit.running && !settings.data_dir.join("agent").exists();
    let lacks_server =
        settings.role == NodeRole::Agent && ports.iter().any(|port| port.backends.is_empty());
    let lacks_settings = lacks_data_dir || lacks_server;
    let has_flags =
        options.data_dir.is_some() || options.config.is_some() || !options.backends.is_empty();
    if has_flags && !lacks_settings {
        return None;
    }
    Some(Note::CommandHidden { unit: unit.name.clone(), lacks_settings })
}

fn installed_distributions(root: &Root) -> Vec<Distribution> {
    let has_files = |distribution: &Distribution| {
        let directories = ["/etc/rancher", "/var/lib/rancher"];
        directories.iter().any(|parent| root.join(parent).join(distribution.to_string()).exists())
    };
    Distribution::value_variants().iter().copied().filter(has_files).collect()
}

/// Omits the values of the proxy variables, because a proxy's URL may hold a password.
impl fmt::Debug for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Survey")
            .field("ports", &self.ports)
            .field("notes", &self.notes)
            .field("node_name", &self.node_name)
            .field("proxy_variables", &self.proxy_variables.keys())
            .field("proxy_allowed", &self.proxy_allowed)
            .field("first_server", &self.first_server)
            .finish()
    }
}
