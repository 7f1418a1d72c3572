//! Reads the files that `EnvironmentFile=` names. Unlike a shell, systemd knows neither `export`
//! nor `$NAME` in them, nor a comment after a value.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::node::environment::{Environment, is_variable_name};
use crate::node::error::{FILES_MAX, NodeError};
use crate::node::files::{self, Root};
use crate::node::origin::Origin;

/// The most paths that the wildcards of one `EnvironmentFile=` may lead to at any level.
const MATCHES_MAX: usize = 16 * FILES_MAX;

pub(super) struct Variable {
    pub(super) line: usize,
    pub(super) name: String,
    pub(super) value: String,
}

/// Sets the variables of each file that matches `pattern`, in order of name. A missing file is no
/// error, because the node may not have been configured yet.
pub(in crate::node::units) fn load(
    root: &Root,
    pattern: &str,
    environment: &mut Environment,
) -> Result<(), NodeError> {
    for path in matching_paths(root, pattern)? {
        if path.is_dir() {
            continue;
        }
        for Variable { line, name, value } in parse(&root.read(&path)?.unwrap_or_default()) {
            environment.set(&name, &value, &Origin::Line(path.clone(), line))?;
        }
    }
    Ok(())
}

/// The directories are listed here and not by the `glob` crate, which panics on a name that is not
/// UTF-8 and has no limit.
fn matching_paths(root: &Root, pattern: &str) -> Result<Vec<PathBuf>, NodeError> {
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let mut paths = vec![PathBuf::from("/")];
    for component in pattern.split('/').filter(|component| !component.is_empty()) {
        let Some(wildcard) = wildcard(component) else {
            paths.iter_mut().for_each(|path| path.push(component));
            continue;
        };
        for directory in std::mem::take(&mut paths) {
            for name in files::list(&root.join(&directory))? {
                if wildcard.matches_with(&name, options) {
                    paths.push(directory.join(name));
                }
            }
            if paths.len() > MATCHES_MAX {
                return Err(NodeError::TooManyFiles(Origin::File(Path::new(pattern).to_owned())));
            }
        }
    }
    Ok(paths.iter().map(|path| root.join(path)).collect())
}

/// The C library reads `**` as `*`, and `[^a]` as `[!a]`.
fn wildcard(component: &str) -> Option<Pattern> {
    if !component.contains(['*', '?', '[']) {
        return None;
    }
    let mut pattern = component.replace("[^", "[!");
    while pattern.contains("**") {
        pattern = pattern.replace("**", "*");
    }
    Pattern::new(&pattern).ok()
}

pub(super) fn parse(contents: &str) -> Vec<Variable> {
    let contents = contents.replace("\r\n", "\n").replace('\r', "\n");
    let mut variables = Vec::new();
    let mut rest = contents.as_str();
    let mut line = 1;
    while !rest.is_empty() {
        let start = rest;
        let (first_line, later_lines) = rest.split_once('\n').unwrap_or((rest, ""));
        let is_comment = first_line.trim_ascii_start().starts_with(['#', ';']);
        match first_line.split_once('=') {
            Some((name, _)) if !is_comment => {
                let mut characters = rest[name.len() + 1..].chars();
                let value = read_value(&mut characters);
                rest = characters.as_str();
                let name = name.trim_ascii();
                if is_variable_name(name) {
                    variables.push(Variable { line, name: name.to_owned(), value });
                }
            }
            _ => rest = later_lines,
        }
        line += start[..start.len() - rest.len()].matches('\n').count();
    }
    variables
}

/// A value is any number of quoted parts, which may span lines, and then unquoted text. Quotes
/// within that text are ordinary characters.
fn read_value(characters: &mut impl Iterator<Item = char>) -> String {
    let mut value = String::new();
    while let Some(character) = characters.next() {
        match character {
            '\n' => break,
            ' ' | '\t' => {}
            '\'' => value.extend(characters.by_ref().take_while(|&next| next != '\'')),
            '"' => read_double_quoted(characters, &mut value),
            first => {
                read_unquoted(&mut std::iter::once(first).chain(characters), &mut value);
                break;
            }
        }
    }
    value
}

fn read_double_quoted(characters: &mut impl Iterator<Item = char>, value: &mut String) {
    while let Some(character) = characters.next() {
        match character {
            '"' => return,
            '\\' => match characters.next() {
                Some('\n') | None => {}
                Some(escaped @ ('"' | '\\' | '`' | '$')) => value.push(escaped),
                Some(other) => value.extend(['\\', other]),
            },
            _ => value.push(character),
        }
    }
}

fn read_unquoted(characters: &mut impl Iterator<Item = char>, value: &mut String) {
    let mut length_without_trailing_space = value.len();
    while let Some(character) = characters.next() {
        match character {
            '\n' => break,
            '\\' => value.extend(characters.next().filter(|&escaped| escaped != '\n')),
            _ => value.push(character),
        }
        if !matches!(character, ' ' | '\t') {
            length_without_trailing_space = value.len();
        }
    }
    value.truncate(length_without_trailing_space);
}
