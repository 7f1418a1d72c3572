//! Reads OpenRC's runlevels, and init scripts of the form that k3s's installer writes.

use super::init_system::{ActiveUnits, InitSystem, UnitDefinition};
use crate::node::environment::{Environment, Syntax};
use crate::node::error::NodeError;
use crate::node::files::{Root, list_subdirectories};
use crate::node::origin::Origin;

pub(super) struct OpenRc;

impl InitSystem for OpenRc {
    fn active_units(&self, root: &Root) -> Result<ActiveUnits, NodeError> {
        let enabled = list_subdirectories(&root.join("/etc/runlevels"), |_runlevel| true)?;
        let is_running = |state: &str| matches!(state, "starting" | "started");
        let running = list_subdirectories(&root.join("/run/openrc"), is_running)?;
        Ok(ActiveUnits {
            enabled: enabled.into_iter().collect(),
            running: running.into_iter().collect(),
        })
    }

    fn definition(&self, root: &Root, name: &str) -> Result<Option<UnitDefinition>, NodeError> {
        let path = root.join("/etc/init.d").join(name);
        let Some(script) = root.read(&path)? else { return Ok(None) };
        let mut environment = Environment::default();
        for file in [
            format!("/etc/conf.d/{name}"),
            "/etc/environment".to_owned(),
            format!("/etc/rancher/k3s/{name}.env"),
        ] {
            environment.load(root, &root.join(file), Syntax::Shell)?;
        }
        let origin = Origin::File(path);
        let mut arguments = Vec::new();
        for variable in ["command", "command_args"] {
            let value = assigned_value(&script, variable).unwrap_or_default();
            let value = environment.substitute(&value, &origin)?;
            arguments.extend(shlex::split(&value).unwrap_or_default());
        }
        let command = environment.expand(&arguments, &origin)?;
        Ok(Some(UnitDefinition { command, environment }))
    }
}

/// Returns the unquoted value of the first `variable=` that begins a line of the script.
fn assigned_value(script: &str, variable: &str) -> Option<String> {
    let (_, rest) = script.split_once(&format!("\n{variable}="))?;
    shlex::Shlex::new(rest).next()
}
