//! The environment variables of RKE2's or k3s's service, and the files that set them.

use std::collections::BTreeMap;
use std::path::Path;

use super::error::{COMMAND_KIB_MAX, NodeError, VARIABLES_MAX};
use super::files::Root;
use super::flags::parse_boolean;
use super::options::Distribution;
use super::origin::{Origin, SourcedText};

const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"];

/// It is not `Debug`, because it often holds the join token.
#[derive(Clone, Default)]
pub(super) struct Environment(BTreeMap<String, SourcedText>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    /// Unlike a shell, systemd knows neither `export` nor a comment after a value.
    Systemd,
    Shell,
}

impl Environment {
    pub(super) fn of_this_process() -> Self {
        let mut variables = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            let value = SourcedText::new(&value.to_string_lossy(), &Origin::ProcessEnvironment);
            variables.insert(name.to_string_lossy().into_owned(), value);
        }
        Self(variables)
    }

    pub(super) fn set(&mut self, name: &str, text: &str, origin: &Origin) -> Result<(), NodeError> {
        self.0.insert(name.to_owned(), SourcedText::new(text, origin));
        if self.0.len() > VARIABLES_MAX {
            return Err(NodeError::TooManyVariables(origin.clone()));
        }
        Ok(())
    }

    /// An empty variable counts as unset.
    pub(super) fn get(&self, name: &str) -> Option<&SourcedText> {
        self.0.get(name).filter(|value| !value.text.is_empty())
    }

    pub(super) fn overridden_by(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    /// Sets the variables of a file of `NAME=value` lines, if it exists.
    pub(super) fn load(
        &mut self,
        root: &Root,
        path: &Path,
        syntax: Syntax,
    ) -> Result<(), NodeError> {
        let Some(contents) = root.read(path)? else { return Ok(()) };
        for line in logical_lines(&contents, "") {
            let assignment = match syntax {
                Syntax::Shell => line.text.strip_prefix("export ").unwrap_or(&line.text),
                Syntax::Systemd => &line.text,
            };
            let Some((name, value)) = assignment.split_once('=') else { continue };
            let origin = Origin::Line(path.to_owned(), line.number);
            self.set(name.trim(), &unquote(value.trim(), syntax), &origin)?;
        }
        Ok(())
    }

    /// Replaces each `${NAME}` in a part of a command line.
    pub(super) fn substitute(&self, mut text: &str, origin: &Origin) -> Result<String, NodeError> {
        let mut result = String::new();
        while let Some((before, rest)) = text.split_once("${")
            && let Some((name, after)) = rest.split_once('}')
        {
            result.push_str(before);
            result.push_str(self.text_or_empty(name));
            text = after;
            check_command_length(result.len() + text.len(), origin)?;
        }
        Ok(result + text)
    }

    /// Expands a command line as systemd does: `${NAME}` stays within its argument, and an argument
    /// that is only `$NAME` becomes any number of arguments.
    pub(super) fn expand(
        &self,
        arguments: &[String],
        origin: &Origin,
    ) -> Result<Vec<SourcedText>, NodeError> {
        let mut command = Vec::new();
        let mut bytes = 0;
        for argument in arguments {
            let lone_variable = argument.strip_prefix('$').filter(|name| !name.starts_with('{'));
            let text = match lone_variable {
                Some(name) => self.text_or_empty(name).to_owned(),
                None => self.substitute(argument, origin)?,
            };
            bytes += text.len() + 1;
            check_command_length(bytes, origin)?;
            let expanded = match lone_variable {
                Some(_) => shlex::split(&text).unwrap_or_default(),
                None => vec![text],
            };
            command.extend(expanded.iter().map(|text| SourcedText::new(text, origin)));
        }
        Ok(command)
    }

    pub(super) fn allows_proxy(&self, distribution: Distribution) -> bool {
        let name = distribution.variable("AGENT_HTTP_PROXY_ALLOWED");
        parse_boolean(self.text_or_empty(&name)) == Ok(true)
    }

    pub(super) fn proxy_variables(&self) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for name in PROXY_VARIABLES {
            if let Some(value) = self.get(name) {
                variables.insert(name.to_owned(), value.text.clone());
            }
        }
        variables
    }

    fn text_or_empty(&self, name: &str) -> &str {
        self.get(name).map_or("", |value| &value.text)
    }
}

/// A value whose quotes do not balance is kept as it is.
fn unquote(value: &str, syntax: Syntax) -> String {
    if syntax == Syntax::Systemd && !value.starts_with(['"', '\'']) {
        return value.to_owned();
    }
    match shlex::split(value) {
        Some(parts) => parts.join(" "),
        None => value.to_owned(),
    }
}

fn check_command_length(bytes: usize, origin: &Origin) -> Result<(), NodeError> {
    if bytes > COMMAND_KIB_MAX * 1024 {
        return Err(NodeError::CommandTooLong(origin.clone()));
    }
    Ok(())
}

/// A trimmed line together with its continuation lines.
pub(super) struct LogicalLine {
    /// The number of its first line in the file.
    pub(super) number: usize,
    pub(super) text: String,
}

/// Skips comments and blank lines. A line that ends in a backslash is joined to the next, with
/// `separator` in place of the backslash.
pub(super) fn logical_lines(contents: &str, separator: &str) -> Vec<LogicalLine> {
    let mut lines: Vec<LogicalLine> = Vec::new();
    let mut is_continuation = false;
    let contents = contents.replace("\r\n", "\n").replace('\r', "\n");
    for (index, line) in contents.lines().map(str::trim).enumerate() {
        if line.starts_with(['#', ';']) || (line.is_empty() && !is_continuation) {
            continue;
        }
        let text = line.strip_suffix('\\').unwrap_or(line);
        match lines.last_mut() {
            Some(previous) if is_continuation => {
                previous.text.push_str(separator);
                previous.text.push_str(text);
            }
            _ => lines.push(LogicalLine { number: index + 1, text: text.to_owned() }),
        }
        is_continuation = line.ends_with('\\');
    }
    lines
}
