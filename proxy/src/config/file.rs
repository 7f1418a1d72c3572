//! The TOML file. Its keys are the flags of `run`; those of a service may also stand in a
//! `[services.NAME]` table.

use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;

use clap::Arg;
use hawser_health::text::{self, printable, secret};
use toml::de::{DeTable, DeValue};

use super::checks;
use super::flags::SERVICE_HEADING;
use super::layers::{self, Overrides, is_switch};
use crate::cli::usage;

const SERVICES: &str = "services";
const SERVICES_MAX: usize = 64;
const NAME_CHARS_MAX: usize = 63;

#[derive(Default)]
pub(super) struct File {
    pub(super) top: Overrides,
    pub(super) services: Vec<Service>,
}

pub(super) struct Service {
    pub(super) name: String,
    /// `path:line`
    pub(super) origin: String,
    pub(super) layer: Overrides,
}

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
    keys: Vec<Arg>,
}

pub(super) fn read(path: &Path) -> Result<File, String> {
    let text = text::read(path).map_err(|error| {
        format!(
            "cannot read the configuration {}: {}; check the path and its permissions",
            secret::shown(path),
            text::plain(&error)
        )
    })?;
    parse(path, &text)
}

pub(super) fn parse(path: &Path, text: &str) -> Result<File, String> {
    let is_key = |arg: &&Arg| !arg.is_hide_set() && arg.get_long() != Some("config");
    let keys = layers::parser().get_arguments().filter(is_key).cloned().collect();
    Reader { path, text, keys }.file()
}

impl Reader<'_> {
    fn file(&self) -> Result<File, String> {
        let mut top = DeTable::parse(self.text)
            .map_err(|error| {
                let cause = match error.message() {
                    cause if cause.contains("recurs") => {
                        "it is nested deeper than the limit of 80 levels".to_owned()
                    }
                    cause => printable(cause),
                };
                format!("{}: {cause}; correct the TOML", self.origin(error.span().unwrap_or(0..0)))
            })?
            .into_inner();
        let mut services = Vec::new();
        if let Some(tables) = top.remove(SERVICES) {
            let misplaced = |span| {
                format!(
                    "{}: a service is a table; begin it with [{SERVICES}.NAME]",
                    self.origin(span)
                )
            };
            for (name, table) in
                tables.get_ref().as_table().ok_or_else(|| misplaced(tables.span()))?
            {
                let origin = self.origin(name.span());
                let layer = self.layer(
                    table.get_ref().as_table().ok_or_else(|| misplaced(name.span()))?,
                    true,
                )?;
                let is_plain =
                    name.get_ref().chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
                if !is_plain || !(1..=NAME_CHARS_MAX).contains(&name.get_ref().len()) {
                    return Err(format!(
                        "{origin}: this cannot name a service; use up to {NAME_CHARS_MAX} letters, digits, - and _"
                    ));
                }
                if services.len() == SERVICES_MAX {
                    return Err(format!(
                        "{origin}: there are more than the limit of {SERVICES_MAX} services; run a second instance"
                    ));
                }
                services.push(Service { name: name.get_ref().to_string(), origin, layer });
            }
        }
        Ok(File { top: self.layer(&top, false)?, services })
    }

    fn layer(&self, table: &DeTable<'_>, in_service: bool) -> Result<Overrides, String> {
        let mut layer = Overrides::default();
        for (key, value) in table {
            let at = |problem| format!("{}: {problem}", self.origin(key.span()));
            let key: &str = key.get_ref();
            let values = self
                .values(self.arg(key, in_service).map_err(at)?, key, value.get_ref())
                .map_err(at)?;
            // The argument parser takes a kilobyte for each item.
            let items = values.iter().map(|value| value.to_string_lossy().split(',').count());
            checks::length(key, items.sum()).map_err(at)?;
            let alone = Overrides([(key.to_owned(), values)].into());
            alone
                .parse()
                .map_err(|error| at(usage::sentence(&error).trim_start_matches('-').to_owned()))?;
            layer.0.extend(alone.0);
        }
        Ok(layer)
    }

    fn arg(&self, key: &str, in_service: bool) -> Result<&Arg, String> {
        let fits = |arg: &&Arg| !in_service || arg.get_help_heading() == Some(SERVICE_HEADING);
        match self.keys.iter().find(|arg| arg.get_long() == Some(key)) {
            Some(arg) if fits(&arg) => Ok(arg),
            Some(_) => {
                Err(format!("{key} is not a service's; move it above the first [{SERVICES}.NAME]"))
            }
            None => {
                let keys = self
                    .keys
                    .iter()
                    .filter_map(Arg::get_long)
                    .chain((!in_service).then_some(SERVICES));
                let typed: String =
                    key.chars().take(NAME_CHARS_MAX).collect::<String>().to_lowercase();
                let likeness = |known: &&str| (strsim::jaro_winkler(&typed, known) * 1e6) as u32;
                Err(format!(
                    "there is no key \"{}\"; did you mean {}?",
                    printable(&secret::hidden(key.to_owned())),
                    keys.max_by_key(likeness).unwrap_or_default()
                ))
            }
        }
    }

    fn values(&self, arg: &Arg, key: &str, value: &DeValue<'_>) -> Result<Vec<OsString>, String> {
        let is_path = arg.get_value_names().is_some_and(|names| {
            names.iter().any(|name| ["FILE", "DIR", "SOCKET"].contains(&name.as_str()))
        });
        let one = |value: &DeValue<'_>| match value {
            DeValue::Boolean(on) => Ok(on.to_string().into()),
            _ if is_switch(arg) => {
                Err(format!("{key} is a switch; write true or false, without quotes"))
            }
            // A path is relative to the file, wherever hawser is started.
            DeValue::String(path) if is_path && !path.is_empty() && !path.starts_with('@') => {
                Ok(self.path.parent().unwrap_or(Path::new("")).join(&**path).into())
            }
            DeValue::String(text) => Ok(OsString::from(&**text)),
            DeValue::Integer(number) if number.radix() == 10 => Ok(number.as_str().into()),
            _ => {
                Err(format!("{key} cannot be this {}; write its value in quotes", value.type_str()))
            }
        };
        match value {
            DeValue::Array(items) if arg.get_value_delimiter().is_some() => {
                items.iter().map(|item| one(item.get_ref())).collect()
            }
            DeValue::Array(_) => Err(format!("{key} takes one value; remove the brackets")),
            _ => Ok(vec![one(value)?]),
        }
    }

    fn origin(&self, span: Range<usize>) -> String {
        let line = self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        format!("{}:{line}", self.path.display())
    }
}
