//! systemd's links, unit files and drop-ins.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Activity, Launch, names_below};
use crate::node::environment::{Environment, Syntax, logical_lines};
use crate::node::files::{self, Problem, Root};
use crate::node::settings::Value;

/// In order of precedence. `systemctl enable` puts its links in the first two.
const DIRECTORIES: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

pub(super) fn activity(root: &Root) -> Result<Activity, Problem> {
    let service = |name: &str| name.strip_suffix(".service").map(str::to_owned);
    let mut activity = Activity::default();
    for directory in &DIRECTORIES[..2] {
        let pulls_in = |name: &str| name.ends_with(".wants") || name.ends_with(".requires");
        let links = names_below(&root.join(directory), pulls_in)?;
        activity.enabled.extend(links.iter().filter_map(|link| service(link)));
    }
    // A cgroup would not tell: with `KillMode=process`, the pods' shims keep it after a stop.
    let links = files::list(&root.join("/run/systemd/units"))?;
    let running = links.iter().filter_map(|link| service(link.strip_prefix("invocation:")?));
    activity.running.extend(running);
    Ok(activity)
}

pub(super) fn launch(root: &Root, name: &str) -> Result<Option<Launch>, Problem> {
    let mut exec_start = None;
    let mut environment = Environment::default();
    let mut environment_files = Vec::new();
    for path in unit_files(root, name)? {
        for (number, line) in logical_lines(&root.read(&path)?.unwrap_or_default(), " ") {
            let Some((key, text)) = line.split_once('=') else { continue };
            let text = text.trim().replace("%n", "%N.service").replace("%N", name);
            let origin = format!("{}:{number}", path.display());
            // An empty value clears what earlier files said.
            match (key.trim(), text.is_empty()) {
                ("ExecStart", true) => exec_start = None,
                ("ExecStart", false) => exec_start = Some(Value::new(&text, &origin)),
                ("EnvironmentFile", true) => environment_files.clear(),
                ("EnvironmentFile", false) => environment_files.push(text),
                ("Environment", true) => environment = Environment::default(),
                ("Environment", false) => {
                    let words = shlex::split(&text).unwrap_or_default();
                    for (name, text) in words.iter().filter_map(|word| word.split_once('=')) {
                        environment.assign(name, text, &origin)?;
                    }
                }
                _ => {}
            }
        }
    }
    let Some(Value { text, origin }) = exec_start else { return Ok(None) };
    for path in environment_files {
        environment.load(root, &root.join(path.trim_start_matches('-')), Syntax::Systemd)?;
    }
    let words = shlex::split(&text)
        .ok_or_else(|| Problem(format!("{origin}: ExecStart leaves a quote open; correct it")))?;
    Ok(Some(Launch { command: environment.expand(&words, &origin)?, environment }))
}

/// The unit file, then its drop-ins in order of name. None if the unit is absent or masked.
fn unit_files(root: &Root, name: &str) -> Result<Vec<PathBuf>, Problem> {
    let paths = DIRECTORIES.map(|directory| root.join(directory).join(format!("{name}.service")));
    let Some(main) = paths.iter().find(|path| path.exists()).filter(|path| path.is_file()) else {
        return Ok(Vec::new());
    };
    let mut drop_ins = BTreeMap::new();
    for directory in paths.iter().map(|path| path.with_added_extension("d")) {
        for file in files::list(&directory)?.into_iter().filter(|file| file.ends_with(".conf")) {
            drop_ins.entry(file).or_insert_with_key(|file| directory.join(file));
        }
    }
    Ok([main.clone()].into_iter().chain(drop_ins.into_values()).collect())
}
