//! The settings from one source, and how two sources are merged.

use std::collections::BTreeSet;
use std::path::Path;

use clap::ArgMatches;
use clap::parser::ValueSource;

use super::file_value::{FileValue, KeyError};
use super::flags::RunFlags;
use super::keys::{self, Key};

/// The settings from one source: flags and variables, a service's table, or the top of the file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Overrides {
    flags: RunFlags,
    /// The keys that this source sets. The values alone do not show that, because an explicit
    /// `false` or `[]` equals the default but must still override another source.
    set_keys: BTreeSet<&'static str>,
}

impl Overrides {
    /// Takes the `flags` that clap made from `matches`. It has already let each flag override its
    /// variable.
    pub(crate) fn from_command_line(flags: RunFlags, matches: &ArgMatches) -> Self {
        let mut set_keys = BTreeSet::new();
        for key in keys::all() {
            let source = matches.value_source(key.flag_id);
            if matches!(source, Some(ValueSource::CommandLine | ValueSource::EnvVariable)) {
                set_keys.insert(key.name);
            }
        }
        Self { flags, set_keys }
    }

    /// Whether there is no setting at all, other than the control socket.
    pub(crate) fn is_bare(&self) -> bool {
        self.flags.config.is_none() && self.set_keys.iter().all(|&key| key == "control")
    }

    pub(crate) fn control(&self) -> Option<&Path> {
        self.flags.process.control.as_deref()
    }

    pub(crate) fn with_file(mut self, path: &Path) -> Self {
        self.flags.config = Some(path.to_owned());
        self
    }

    pub(super) fn flags(&self) -> &RunFlags {
        &self.flags
    }

    pub(super) fn is_set(&self, key_name: &str) -> bool {
        self.set_keys.contains(key_name)
    }

    pub(super) fn set(&mut self, key: &Key, value: FileValue<'_>) -> Result<(), KeyError> {
        (key.parse_into)(value, &mut self.flags)?;
        self.set_keys.insert(key.name);
        Ok(())
    }

    /// Returns these settings, with those of `fallback` for the keys that are not set here.
    pub(super) fn or(&self, fallback: &Self) -> Self {
        let mut merged = self.clone();
        for key in keys::all() {
            if !self.is_set(key.name) && fallback.is_set(key.name) {
                (key.copy)(&fallback.flags, &mut merged.flags);
                merged.set_keys.insert(key.name);
            }
        }
        merged
    }
}
