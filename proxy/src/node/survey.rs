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
use super::note::Note;
use super::options::{Distribution, NodeOptions};
use super::role::{self, DetectedRole};
use super::runtime_files::RuntimeFiles;
use super::settings::NodeSettings;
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
            Err(error) => {
                let notes = vec![Note::RoleUnclear(error)];
                return Ok(Survey { ports: Some(Vec::new()), notes, ..Survey::default() });
            }
        };
    let arguments = unit.map(|unit| unit.arguments.as_slice()).unwrap_or_default();
    let unit_environment = match unit {
        Some(unit) => unit.environment.clone(),
        None => units::default_environment(root, distribution, role)?,
    };
    let environment = process_environment.clone().overridden_by(&unit_environment);
    let settings = NodeSettings::read(root, distribution, role, options, arguments, &environment)?;
    let runtime_files = RuntimeFiles::read(distribution, &settings.data_dir);
    let selection = port_selection::select(&settings, &runtime_files, &options.backends)?;

    let proxy_allowed = environment.allows_proxy(distribution);
    let proxy_variables =
        if proxy_allowed { unit_environment.proxy_variables() } else { BTreeMap::new() };
    Ok(Survey {
        ports: Some(selection.ports),
        notes: selection.notes,
        first_server: settings.first_server(),
        node_name: settings.node_name,
        proxy_variables,
        proxy_allowed,
    })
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
