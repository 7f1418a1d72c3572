//! Reads systemd's links, unit files and drop-ins.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::init_system::{ActiveUnits, InitSystem, UnitDefinition};
use crate::node::environment::{Environment, Syntax, logical_lines};
use crate::node::error::NodeError;
use crate::node::files::{self, Root};
use crate::node::origin::{Origin, SourcedText};

/// The directories that hold units, in order of precedence.
const UNIT_DIRECTORIES: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
/// The directories in which `systemctl enable` makes its links.
const LINK_DIRECTORIES: [&str; 2] = ["/etc/systemd/system", "/run/systemd/system"];

pub(super) struct Systemd;

impl InitSystem for Systemd {
    fn active_units(&self, root: &Root) -> Result<ActiveUnits, NodeError> {
        let mut active = ActiveUnits::default();
        let holds_dependencies =
            |name: &str| name.ends_with(".wants") || name.ends_with(".requires");
        for directory in LINK_DIRECTORIES {
            for link in files::list_subdirectories(&root.join(directory), holds_dependencies)? {
                active.enabled.extend(service_name(&link));
            }
        }
        // A unit's cgroup does not show that it runs: with `KillMode=process`, the pods' shims keep
        // the cgroup alive after the unit has stopped.
        for link in files::list(&root.join("/run/systemd/units"))? {
            active.running.extend(link.strip_prefix("invocation:").and_then(service_name));
        }
        Ok(active)
    }

    fn definition(&self, root: &Root, name: &str) -> Result<Option<UnitDefinition>, NodeError> {
        let mut directives = Directives::default();
        for path in unit_files(root, name)? {
            for line in logical_lines(&root.read(&path)?.unwrap_or_default(), " ") {
                let Some((key, value)) = line.text.split_once('=') else { continue };
                let value = value.trim().replace("%n", "%N.service").replace("%N", name);
                directives.apply(key.trim(), &value, &Origin::Line(path.clone(), line.number))?;
            }
        }
        let Directives { exec_start, mut environment, environment_files } = directives;
        let Some(SourcedText { text, origin }) = exec_start else { return Ok(None) };
        for path in environment_files {
            // A leading `-` marks the file as optional.
            environment.load(root, &root.join(path.trim_start_matches('-')), Syntax::Systemd)?;
        }
        let Some(arguments) = shlex::split(&text) else {
            return Err(NodeError::UnclosedQuote(origin));
        };
        let command = environment.expand(&arguments, &origin)?;
        Ok(Some(UnitDefinition { command, environment }))
    }
}

/// The directives that hawser uses, as a unit file and its drop-ins have set them so far.
#[derive(Default)]
struct Directives {
    exec_start: Option<SourcedText>,
    environment: Environment,
    environment_files: Vec<String>,
}

impl Directives {
    /// An empty value clears what earlier lines have set.
    fn apply(&mut self, key: &str, value: &str, origin: &Origin) -> Result<(), NodeError> {
        match (key, value) {
            ("ExecStart", "") => self.exec_start = None,
            ("ExecStart", _) => self.exec_start = Some(SourcedText::new(value, origin)),
            ("EnvironmentFile", "") => self.environment_files.clear(),
            ("EnvironmentFile", _) => self.environment_files.push(value.to_owned()),
            ("Environment", "") => self.environment = Environment::default(),
            ("Environment", _) => {
                for assignment in shlex::split(value).unwrap_or_default() {
                    if let Some((name, text)) = assignment.split_once('=') {
                        self.environment.set(name, text, origin)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn service_name(file_name: &str) -> Option<String> {
    file_name.strip_suffix(".service").map(str::to_owned)
}

/// Returns the unit file, then its drop-ins in order of name. The list is empty if the unit is
/// absent or masked.
fn unit_files(root: &Root, name: &str) -> Result<Vec<PathBuf>, NodeError> {
    let candidates =
        UNIT_DIRECTORIES.map(|directory| root.join(directory).join(format!("{name}.service")));
    // A masked unit is a link to /dev/null, which exists but is not a regular file.
    let main_file = match candidates.iter().find(|path| path.exists()) {
        Some(path) if path.is_file() => path.clone(),
        _ => return Ok(Vec::new()),
    };
    let mut drop_ins = BTreeMap::new();
    for candidate in &candidates {
        let directory = candidate.with_added_extension("d");
        for file_name in files::list(&directory)? {
            if file_name.ends_with(".conf") {
                let path = directory.join(&file_name);
                drop_ins.entry(file_name).or_insert(path);
            }
        }
    }
    let mut paths = vec![main_file];
    paths.extend(drop_ins.into_values());
    Ok(paths)
}
