//! OpenRC's runlevels, and init scripts of the form that k3s's installer writes.

use super::{Activity, Launch, names_below};
use crate::node::environment::{Environment, Syntax};
use crate::node::files::{self, Problem, Root};
use crate::node::settings::Value;

pub(super) fn activity(root: Root) -> Result<Activity, Problem> {
    let enabled = names_below(&root.join("/etc/runlevels"), |_| true)?;
    let running =
        names_below(&root.join("/run/openrc"), |state| matches!(state, "starting" | "started"))?;
    Ok(Activity { enabled: enabled.into_iter().collect(), running: running.into_iter().collect() })
}

pub(super) fn launch(root: Root, name: &str) -> Result<Option<Launch>, Problem> {
    let path = root.join("/etc/init.d").join(name);
    let Some(script) = files::read(&path)? else { return Ok(None) };
    let mut environment = Environment::default();
    for file in [
        format!("/etc/conf.d/{name}"),
        "/etc/environment".to_owned(),
        format!("/etc/rancher/k3s/{name}.env"),
    ] {
        environment.load(&root.join(file), Syntax::Shell)?;
    }
    let assigned = |variable: &str| {
        let (_, rest) = script.split_once(&format!("\n{variable}="))?;
        shlex::split(&environment.substitute(&shlex::Shlex::new(rest).next()?))
    };
    let origin = path.display().to_string();
    let words = ["command", "command_args"].into_iter().filter_map(assigned).flatten();
    let words = words.flat_map(|word| environment.expand(&word));
    Ok(Some(Launch {
        command: words.map(|word| Value::new(&word, &origin)).collect(),
        environment,
    }))
}
