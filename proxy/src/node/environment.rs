//! Environment variables, and the files that set them.

use std::collections::BTreeMap;
use std::path::Path;

use super::Distribution;
use super::files::{Problem, Root};
use super::settings::{Value, boolean};

const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"];
const VARIABLES_MAX: usize = 4096;
/// With its variables expanded, which could otherwise make gigabytes of two small files.
const COMMAND_BYTES_MAX: usize = 128 * 1024;

/// Not `Debug`: the join token is often here.
#[derive(Clone, Default)]
pub(super) struct Environment(BTreeMap<String, Value>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    /// No `export`, and no comment after a value.
    Systemd,
    Shell,
}

impl Environment {
    pub(super) fn own() -> Self {
        let mut own = Self::default();
        for (name, text) in std::env::vars_os() {
            own.set(&name.to_string_lossy(), &text.to_string_lossy(), "hawser's environment");
        }
        own
    }

    pub(super) fn set(&mut self, name: &str, text: &str, origin: &str) {
        self.0.insert(name.to_owned(), Value::new(text, origin));
    }

    /// As `set`, for what a file says.
    pub(super) fn assign(&mut self, name: &str, text: &str, origin: &str) -> Result<(), Problem> {
        self.set(name, text, origin);
        if self.0.len() > VARIABLES_MAX {
            return Err(Problem(format!(
                "{origin}: the service has more than the limit of {VARIABLES_MAX} variables; remove some"
            )));
        }
        Ok(())
    }

    pub(super) fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.text.is_empty())
    }

    pub(super) fn overridden_by(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    pub(super) fn load(&mut self, root: &Root, path: &Path, syntax: Syntax) -> Result<(), Problem> {
        for (number, line) in logical_lines(&root.read(path)?.unwrap_or_default(), "") {
            let line = match syntax {
                Syntax::Shell => line.strip_prefix("export ").unwrap_or(&line),
                Syntax::Systemd => &line,
            };
            let Some((name, text)) = line.split_once('=') else { continue };
            let text = text.trim();
            let is_quoted = syntax == Syntax::Shell || text.starts_with(['"', '\'']);
            let unquoted = shlex::split(text).filter(|_| is_quoted).map(|words| words.join(" "));
            let origin = format!("{}:{number}", path.display());
            self.assign(name.trim(), unquoted.as_deref().unwrap_or(text), &origin)?;
        }
        Ok(())
    }

    /// Replaces `${NAME}` in a command line.
    pub(super) fn substitute(&self, mut text: &str, origin: &str) -> Result<String, Problem> {
        let mut result = String::new();
        while let Some((before, rest)) = text.split_once("${")
            && let Some((name, after)) = rest.split_once('}')
        {
            result.extend([before, self.get(name).map_or("", |value| &value.text)]);
            text = after;
            check_command(result.len() + text.len(), origin)?;
        }
        Ok(result + text)
    }

    /// A command line as systemd expands it: a lone `$NAME` becomes any number of words.
    pub(super) fn expand(&self, words: &[String], origin: &str) -> Result<Vec<Value>, Problem> {
        let (mut command, mut bytes) = (Vec::new(), 0);
        for word in words {
            let name = word.strip_prefix('$').filter(|name| !name.starts_with('{'));
            let text = match name {
                Some(name) => self.get(name).map(|value| value.text.clone()).unwrap_or_default(),
                None => self.substitute(word, origin)?,
            };
            bytes += text.len() + 1;
            check_command(bytes, origin)?;
            let words = if name.is_some() { shlex::split(&text) } else { Some(vec![text]) };
            command.extend(words.iter().flatten().map(|word| Value::new(word, origin)));
        }
        Ok(command)
    }

    pub(super) fn allows_proxy(&self, distribution: Distribution) -> bool {
        let allowed = self.get(&distribution.variable("AGENT_HTTP_PROXY_ALLOWED"));
        allowed.is_some_and(|value| boolean(&value.text) == Ok(true))
    }

    pub(super) fn proxy_variables(&self) -> BTreeMap<String, String> {
        let variable = |name: &str| Some((name.to_owned(), self.get(name)?.text.clone()));
        PROXY_VARIABLES.into_iter().filter_map(variable).collect()
    }
}

fn check_command(bytes: usize, origin: &str) -> Result<(), Problem> {
    if bytes > COMMAND_BYTES_MAX {
        return Err(Problem(format!(
            "{origin}: the command line, with its variables expanded, is longer than the limit of {} KiB; shorten it",
            COMMAND_BYTES_MAX / 1024
        )));
    }
    Ok(())
}

/// Trimmed lines with their numbers, without comments. `joint` replaces a backslash that ends one.
pub(super) fn logical_lines(text: &str, joint: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut continues = false;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.starts_with(['#', ';']) || (line.is_empty() && !continues) {
            continue;
        }
        let part = line.strip_suffix('\\').unwrap_or(line);
        match lines.last_mut() {
            Some((_, whole)) if continues => whole.extend([joint, part]),
            _ => lines.push((number, part.to_owned())),
        }
        continues = line.ends_with('\\');
    }
    lines
}
