//! Reads OpenRC's runlevels, and init scripts of the form that k3s's installer writes.

use std::path::Path;

use super::init_system::{ActiveUnits, InitSystem, UnitDefinition};
use crate::node::environment::{Environment, check_command_length};
use crate::node::error::NodeError;
use crate::node::files::{Root, list_subdirectories};
use crate::node::origin::{Origin, SourcedText};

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
            load_variables(root, &root.join(file), &mut environment)?;
        }
        let origin = Origin::File(path);
        let mut command = Vec::new();
        for variable in ["command", "command_args"] {
            let value = assigned_value(&script, variable).unwrap_or_default();
            let value = substitute(&value, &environment, &origin)?;
            let words = shlex::split(&value).unwrap_or_default();
            command.extend(words.iter().map(|word| SourcedText::new(word, &origin)));
        }
        Ok(Some(UnitDefinition { command, environment, ..UnitDefinition::default() }))
    }
}

/// Sets the variables of a shell file of `NAME=value` lines, if it exists.
fn load_variables(
    root: &Root,
    path: &Path,
    environment: &mut Environment,
) -> Result<(), NodeError> {
    let contents = root.read(path)?.unwrap_or_default().replace("\r\n", "\n");
    let mut lines = contents.split(['\n', '\r']).map(str::trim).enumerate();
    while let Some((index, first_line)) = lines.next() {
        if first_line.starts_with('#') {
            continue;
        }
        let mut line = first_line.strip_prefix("export ").unwrap_or(first_line).to_owned();
        while line.ends_with('\\')
            && let Some((_, continuation)) = lines.next()
        {
            line.pop();
            line.push_str(continuation);
        }
        let Some((name, value)) = line.split_once('=') else { continue };
        // A value whose quotes do not balance is kept as it is.
        let value = shlex::split(value).map_or_else(|| value.to_owned(), |parts| parts.join(" "));
        environment.set(name.trim(), &value, &Origin::Line(path.to_owned(), index + 1))?;
    }
    Ok(())
}

/// Replaces each `$NAME` and `${NAME}`.
fn substitute(
    mut rest: &str,
    environment: &Environment,
    origin: &Origin,
) -> Result<String, NodeError> {
    let mut result = String::new();
    while let Some((before, after)) = rest.split_once('$') {
        let is_name_end = |character: char| !character.is_ascii_alphanumeric() && character != '_';
        let (name, later) = match after.strip_prefix('{') {
            Some(braced) => braced.split_once('}').unwrap_or((braced, "")),
            None => after.split_at(after.find(is_name_end).unwrap_or(after.len())),
        };
        result.push_str(before);
        result.push_str(environment.text_or_empty(name));
        rest = later;
        check_command_length(result.len() + rest.len(), origin)?;
    }
    Ok(result + rest)
}

/// Returns the unquoted value of the first `variable=` that begins a line of the script.
fn assigned_value(script: &str, variable: &str) -> Option<String> {
    let (_, rest) = script.split_once(&format!("\n{variable}="))?;
    shlex::Shlex::new(rest).next()
}
