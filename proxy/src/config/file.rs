//! Reads the TOML file. Its keys are the flags of `run`, and a service's keys may also be in a
//! `[services.NAME]` table.
//!
//! It walks the `toml` crate's tree of values and spans, because a `Deserialize` implementation can
//! report an error only as text.

use std::ops::Range;
use std::path::Path;

use hawser_net::text;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{ConfigError, Location, NAME_CHARS_MAX, SERVICES_MAX};
use super::file_value::FileValue;
use super::keys::{self, Key};
use super::overrides::Overrides;

const SERVICES_KEY: &str = "services";
/// A key is suggested only if it is at least this similar to the unknown one, on a scale up to 1.
const SIMILARITY_MIN: f64 = 0.8;

#[derive(Default)]
pub(super) struct ConfigFile {
    /// The keys above the first table.
    pub(super) top_level: Overrides,
    pub(super) services: Vec<ServiceTable>,
}

pub(super) struct ServiceTable {
    pub(super) name: String,
    pub(super) location: Location,
    pub(super) settings: Overrides,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    TopLevel,
    Service,
}

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
}

impl ConfigFile {
    pub(super) fn read(path: &Path) -> Result<Self, ConfigError> {
        let text = text::read(path)
            .map_err(|error| ConfigError::Unreadable { path: path.to_owned(), error })?;
        Self::parse(path, &text)
    }

    pub(super) fn parse(path: &Path, text: &str) -> Result<Self, ConfigError> {
        let reader = Reader { path, text };
        let document = DeTable::parse(text).map_err(|error| reader.syntax_error(&error))?;
        let mut top_level = document.into_inner();
        let services = match top_level.remove(SERVICES_KEY) {
            Some(tables) => reader.services(&tables)?,
            None => Vec::new(),
        };
        Ok(Self { top_level: reader.settings(&top_level, Section::TopLevel)?, services })
    }
}

impl Reader<'_> {
    fn services(&self, tables: &Spanned<DeValue<'_>>) -> Result<Vec<ServiceTable>, ConfigError> {
        let Some(tables) = tables.get_ref().as_table() else {
            return Err(ConfigError::ServiceNotATable(self.location(tables.span())));
        };
        let mut services = Vec::new();
        for (name, table) in tables {
            let location = self.location(name.span());
            let Some(table) = table.get_ref().as_table() else {
                return Err(ConfigError::ServiceNotATable(location));
            };
            let settings = self.settings(table, Section::Service)?;
            if !is_service_name(name.get_ref()) {
                return Err(ConfigError::ServiceName(location));
            }
            if services.len() == SERVICES_MAX {
                return Err(ConfigError::TooManyServices(location));
            }
            services.push(ServiceTable { name: name.get_ref().to_string(), location, settings });
        }
        Ok(services)
    }

    fn settings(&self, table: &DeTable<'_>, section: Section) -> Result<Overrides, ConfigError> {
        let directory = self.path.parent().unwrap_or(Path::new(""));
        let mut settings = Overrides::default();
        for (name, value) in table {
            let key = self.find_key(name.get_ref(), name.span(), section)?;
            if let Err(error) = settings.set(key, FileValue::new(value.get_ref(), directory)) {
                let location = self.location(name.span());
                return Err(ConfigError::Key { location, key: key.name, error: Box::new(error) });
            }
        }
        Ok(settings)
    }

    fn find_key(
        &self,
        name: &str,
        span: Range<usize>,
        section: Section,
    ) -> Result<&'static Key, ConfigError> {
        let Some(key) = keys::all().find(|key| key.name == name) else {
            return Err(ConfigError::UnknownKey {
                location: self.location(span),
                key: name.to_owned(),
                closest: closest_key(name, section),
            });
        };
        if section == Section::Service && !key.belongs_to_service() {
            let location = self.location(span);
            return Err(ConfigError::TopLevelKeyInService { location, key: key.name });
        }
        Ok(key)
    }

    fn syntax_error(&self, error: &toml::de::Error) -> ConfigError {
        let location = self.location(error.span().unwrap_or(0..0));
        // The `toml` crate's errors have no kind, so only the message shows that its limit on
        // nesting was reached. A unit test fails if a new version words it differently.
        if error.message().contains("recurs") {
            return ConfigError::NestedTooDeeply(location);
        }
        ConfigError::Syntax { location, message: error.message().to_owned() }
    }

    fn location(&self, span: Range<usize>) -> Location {
        let newlines = self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        Location { path: self.path.to_owned(), line: newlines + 1 }
    }
}

fn is_service_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    (1..=NAME_CHARS_MAX).contains(&name.len()) && name.chars().all(is_allowed)
}

fn closest_key(unknown: &str, section: Section) -> Option<&'static str> {
    let mut names: Vec<_> = keys::all().map(|key| key.name).collect();
    if section == Section::TopLevel {
        names.push(SERVICES_KEY);
    }
    // The comparison's cost grows with the length, and a key can be as long as the file.
    let unknown = unknown.chars().take(NAME_CHARS_MAX).collect::<String>().to_lowercase();
    let similarity = |name: &str| strsim::jaro_winkler(&unknown, name);
    names.retain(|name| similarity(name) >= SIMILARITY_MIN);
    names.into_iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
}
