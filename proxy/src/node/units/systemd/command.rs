//! Turns the value of `ExecStart=` into the arguments that its program gets.

use super::words::{Escapes, InvalidWord, Words};
use crate::node::environment::{Environment, check_command_length};
use crate::node::error::NodeError;
use crate::node::origin::{Origin, SourcedText};

/// The characters that may precede the program's path, and change how it is run.
const PREFIXES: [char; 6] = ['-', '@', ':', '+', '!', '|'];

pub(super) struct Command {
    /// The program, then its arguments.
    pub(super) words: Vec<String>,
    expands_variables: bool,
    origin: Origin,
}

/// A lone `;` separates commands.
pub(super) fn parse(value: &str, origin: &Origin) -> Result<Vec<Command>, InvalidWord> {
    let mut commands = Vec::new();
    let mut unread = Words::new(value, Escapes::KeepUnknown);
    while let Some(first) = unread.next().transpose()? {
        let program = first.trim_start_matches(PREFIXES);
        let prefixes = &first[..first.len() - program.len()];
        // With `@`, the next word is the name that the program sees as its own.
        if prefixes.contains('@') {
            unread.next().transpose()?;
        }
        let mut words = vec![program.to_owned()];
        while !unread.skip_unquoted(";") {
            if unread.skip_unquoted("\\;") {
                words.push(";".to_owned());
                continue;
            }
            let Some(word) = unread.next().transpose()? else { break };
            words.push(word);
        }
        // With `|`, systemd passes the whole command to a shell.
        if prefixes.contains('|') {
            words = vec!["sh".to_owned(), "-c".to_owned(), words.join(" ")];
        }
        let expands_variables = !prefixes.contains(':');
        commands.push(Command { words, expands_variables, origin: origin.clone() });
    }
    Ok(commands)
}

impl Command {
    /// `${NAME}` stays within its argument, and an argument that is only `$NAME` becomes any number
    /// of arguments.
    pub(super) fn expand(&self, environment: &Environment) -> Result<Vec<SourcedText>, NodeError> {
        let mut arguments = Vec::new();
        let mut bytes = 0;
        for word in &self.words {
            let lone_variable = word.strip_prefix('$').filter(|name| !name.starts_with(['{', '$']));
            let expanded = match lone_variable {
                _ if !self.expands_variables => vec![word.clone()],
                Some(name) => {
                    let value = environment.text_or_empty(name);
                    bytes += value.len();
                    Words::new(value, Escapes::Literal).flatten().collect()
                }
                None => {
                    let text = self.substitute(word, environment)?;
                    bytes += text.len() + 1;
                    vec![text]
                }
            };
            check_command_length(bytes, &self.origin)?;
            arguments.extend(expanded.iter().map(|text| SourcedText::new(text, &self.origin)));
        }
        Ok(arguments)
    }

    /// Replaces `${NAME}` and `$$`. A `$NAME` within a word, and `${NAME:-default}`, stay as they are.
    fn substitute(&self, mut rest: &str, environment: &Environment) -> Result<String, NodeError> {
        let mut result = String::new();
        while let Some((before, after)) = rest.split_once('$') {
            result.push_str(before);
            let braced = after.strip_prefix('{');
            let name_length = braced.and_then(|braced| braced.find(['}', ':']));
            match (braced, name_length) {
                (Some(braced), Some(length)) if braced[length..].starts_with('}') => {
                    result.push_str(environment.text_or_empty(&braced[..length]));
                    rest = &braced[length + 1..];
                }
                (Some(braced), _) => {
                    let (unchanged, later) = braced.split_at(name_length.unwrap_or(braced.len()));
                    result.extend(["${", unchanged]);
                    rest = later;
                }
                (None, _) => {
                    result.push('$');
                    rest = after.strip_prefix('$').unwrap_or(after);
                }
            }
            check_command_length(result.len(), &self.origin)?;
        }
        Ok(result + rest)
    }
}
