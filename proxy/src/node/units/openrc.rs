//! OpenRC's runlevels, and init scripts of the form that k3s's installer writes.

use super::{Activity, Launch, names_below};
use crate::node::environment::{Environment, Syntax};
use crate::node::files::{Problem, Root};

pub(super) fn activity(root: &Root) -> Result<Activity, Problem> {
    let enabled = names_below(&root.join("/etc/runlevels"), |_| true)?;
    let running =
        names_below(&root.join("/run/openrc"), |state| matches!(state, "starting" | "started"))?;
    Ok(Activity { enabled: enabled.into_iter().collect(), running: running.into_iter().collect() })
}

pub(super) fn launch(root: &Root, name: &str) -> Result<Option<Launch>, Problem> {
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
    let (origin, mut words) = (path.display().to_string(), Vec::new());
    for variable in ["command", "command_args"] {
        let assigned = script.split_once(&format!("\n{variable}="));
        let text =
            assigned.and_then(|(_, rest)| shlex::Shlex::new(rest).next()).unwrap_or_default();
        words.extend(shlex::split(&environment.substitute(&text, &origin)?).unwrap_or_default());
    }
    Ok(Some(Launch { command: environment.expand(&words, &origin)?, environment }))
}
