//! Settings from flags, variables and the file, as layers of `key = values`.
//!
//! A key is a flag's name, and one parser reads all three, so they cannot drift apart.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::RunFlags;

#[derive(Clone, Debug, Default)]
pub(crate) struct Overrides(pub(super) BTreeMap<String, Vec<OsString>>);

/// The flags of `run`, deaf to variables.
pub(super) fn parser() -> Command {
    RunFlags::augment_args(Command::new("run").no_binary_name(true))
        .mut_args(|arg| arg.env(None::<&str>))
}

pub(super) fn is_switch(arg: &Arg) -> bool {
    !arg.get_action().takes_values()
}

impl Overrides {
    /// What flags and variables said. The parser has already let flags win.
    pub(crate) fn given(matches: &ArgMatches) -> Self {
        let parser = parser();
        let given = parser.get_arguments().filter_map(|arg| {
            let id = arg.get_id().as_str();
            matches.value_source(id).filter(|&source| source != ValueSource::DefaultValue)?;
            let values = match is_switch(arg) {
                true => vec![matches.get_flag(id).to_string().into()],
                false => matches.get_raw(id)?.map(OsString::from).collect(),
            };
            Some((arg.get_long()?.to_owned(), values))
        });
        Self(given.collect())
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// This layer's keys win.
    pub(super) fn over(&self, below: &Self) -> Self {
        Self(
            below
                .0
                .iter()
                .chain(&self.0)
                .map(|(key, values)| (key.clone(), values.clone()))
                .collect(),
        )
    }

    pub(super) fn parse(&self) -> Result<RunFlags, clap::Error> {
        let parser = parser();
        let mut words = Vec::new();
        for (key, values) in &self.0 {
            let switch =
                parser.get_arguments().any(|arg| arg.get_long() == Some(key) && is_switch(arg));
            for value in values.iter().filter(|value| !switch || *value == "true") {
                let mut word = OsString::from(format!("--{key}"));
                if !switch {
                    word.push("=");
                    word.push(value);
                }
                words.push(word);
            }
        }
        RunFlags::from_arg_matches(&parser.try_get_matches_from(words)?)
    }
}
