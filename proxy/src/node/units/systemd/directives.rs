//! Applies a service's directives in order, as systemd does.

use std::path::PathBuf;

use super::command::{self, Command};
use super::environment_file;
use super::specifiers::Specifiers;
use super::words::{Escapes, Words};
use crate::node::environment::{Environment, is_variable_name};
use crate::node::error::{NodeError, TOTAL_MIB_MAX};
use crate::node::files::Root;
use crate::node::origin::Origin;
use crate::node::units::init_system::UnitDefinition;

/// The directives that hawser uses, as a unit file and its drop-ins have set them so far.
pub(super) struct Directives<'a> {
    specifiers: Specifiers<'a>,
    expanded_bytes: usize,
    commands: Vec<Command>,
    /// A later `ExecStart=` may still discard the faulty one.
    unclosed_quote: Option<Origin>,
    environment: Environment,
    environment_files: Vec<String>,
    unset_variables: Vec<String>,
    working_directory: Option<PathBuf>,
    unknown_specifier: Option<Origin>,
}

impl<'a> Directives<'a> {
    pub(super) fn new(specifiers: Specifiers<'a>) -> Self {
        Self {
            specifiers,
            expanded_bytes: 0,
            commands: Vec::new(),
            unclosed_quote: None,
            environment: Environment::default(),
            environment_files: Vec::new(),
            unset_variables: Vec::new(),
            working_directory: None,
            unknown_specifier: None,
        }
    }

    /// An empty value clears what earlier lines have set. A part of a value that systemd would skip
    /// with a warning is skipped.
    pub(super) fn apply(&mut self, key: &str, value: &str, at: &Origin) -> Result<(), NodeError> {
        match (key, value) {
            ("ExecStart", "") => {
                self.commands.clear();
                self.unclosed_quote = None;
            }
            ("ExecStart", _) => self.add_commands(value, at)?,
            ("Environment", "") => self.environment = Environment::default(),
            ("Environment", _) => {
                for assignment in self.expand_words(value, at)? {
                    if let Some((name, text)) = assignment.split_once('=')
                        && is_variable_name(name)
                    {
                        self.environment.set(name, text, at)?;
                    }
                }
            }
            ("EnvironmentFile", "") => self.environment_files.clear(),
            ("EnvironmentFile", _) => {
                let pattern = self.expand_path(value, at)?;
                self.environment_files.extend(pattern);
            }
            ("UnsetEnvironment", "") => self.unset_variables.clear(),
            ("UnsetEnvironment", _) => {
                let words = self.expand_words(value, at)?;
                self.unset_variables.extend(words);
            }
            ("WorkingDirectory", "") => self.working_directory = None,
            ("WorkingDirectory", "~" | "-~") => self.working_directory = Some("/root".into()),
            ("WorkingDirectory", _) => {
                if let Some(path) = self.expand_path(value, at)? {
                    self.working_directory = Some(path.into());
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns `None` if the unit has no command.
    pub(super) fn finish(self, root: &Root) -> Result<Option<UnitDefinition>, NodeError> {
        if let Some(origin) = self.unclosed_quote {
            return Err(NodeError::UnclosedQuote(origin));
        }
        // Only a oneshot service has several commands, and one that keeps running must be the last.
        let Some(command) = self.commands.last() else { return Ok(None) };
        let mut environment = self.environment;
        for pattern in &self.environment_files {
            environment_file::load(root, pattern, &mut environment)?;
        }
        for name_or_assignment in &self.unset_variables {
            environment.unset(name_or_assignment);
        }
        Ok(Some(UnitDefinition {
            command: command.expand(&environment)?,
            environment,
            working_directory: self.working_directory,
            unknown_specifier: self.unknown_specifier,
        }))
    }

    fn add_commands(&mut self, value: &str, at: &Origin) -> Result<(), NodeError> {
        let Ok(commands) = command::parse(value, at) else {
            self.unclosed_quote = Some(at.clone());
            return Ok(());
        };
        for mut command in commands {
            // A word with an unknown specifier is kept, because a newer systemd may know it.
            for word in &mut command.words {
                if let Some(expanded) = self.expand(word, at)? {
                    *word = expanded;
                }
            }
            self.commands.push(command);
        }
        Ok(())
    }

    fn expand_words(&mut self, value: &str, at: &Origin) -> Result<Vec<String>, NodeError> {
        let mut words = Vec::new();
        for word in Words::new(value, Escapes::Strict).flatten() {
            words.extend(self.expand(&word, at)?);
        }
        Ok(words)
    }

    /// A path takes no quotes and must be absolute. A leading `-` marks it as optional.
    fn expand_path(&mut self, value: &str, at: &Origin) -> Result<Option<String>, NodeError> {
        let path = self.expand(value.strip_prefix('-').unwrap_or(value), at)?;
        Ok(path.filter(|path| path.starts_with('/')))
    }

    fn expand(&mut self, text: &str, at: &Origin) -> Result<Option<String>, NodeError> {
        let Some(expanded) = self.specifiers.expand(text) else {
            self.unknown_specifier.get_or_insert_with(|| at.clone());
            return Ok(None);
        };
        self.expanded_bytes += expanded.len();
        if self.expanded_bytes > TOTAL_MIB_MAX << 20 {
            return Err(NodeError::TooManyFiles(at.clone()));
        }
        Ok(Some(expanded))
    }
}
