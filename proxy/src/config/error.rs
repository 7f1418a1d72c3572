//! Why a configuration is refused.

use std::path::PathBuf;
use std::{fmt, io};

use hawser_net::text::{self, printable, secret};

use super::file_value::KeyError;
use super::validation::ValidationError;
use crate::failure::{Diagnostic, FailureKind};

pub(super) const SERVICES_MAX: usize = 64;
pub(super) const NAME_CHARS_MAX: usize = 63;
/// The `toml` crate sets this limit.
const NESTING_LEVELS_MAX: usize = 80;

/// A line of the configuration file.
#[derive(Clone, Debug)]
pub(crate) struct Location {
    pub(super) path: PathBuf,
    pub(super) line: usize,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConfigError {
    #[error("cannot read the configuration {}: {}", secret::shown(.path), text::plain(.error))]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{location}: {}", printable(.message))]
    Syntax { location: Location, message: String },
    #[error("{0}: it is nested deeper than the limit of {NESTING_LEVELS_MAX} levels")]
    NestedTooDeeply(Location),
    #[error("{0}: a service is a table")]
    ServiceNotATable(Location),
    #[error("{0}: this cannot name a service")]
    ServiceName(Location),
    #[error("{0}: there are more than the limit of {SERVICES_MAX} services")]
    TooManyServices(Location),
    #[error("{location}: there is no key \"{}\"", printable(&secret::hidden(.key.clone())))]
    UnknownKey { location: Location, key: String, closest: Option<&'static str> },
    #[error("{location}: {key} is not a service's")]
    TopLevelKeyInService { location: Location, key: &'static str },
    #[error("{location}: {key} {error}")]
    Key { location: Location, key: &'static str, error: Box<KeyError> },
    #[error("{0}: listen cannot be the same for every service")]
    SharedListen(Location),
    #[error("{location}: in service {name}, {error}")]
    InService { location: Location, name: String, error: ValidationError },
    #[error(transparent)]
    Validation(#[from] ValidationError),
}

impl Diagnostic for ConfigError {
    fn kind(&self) -> FailureKind {
        FailureKind::Usage
    }

    fn remedy(&self) -> Option<String> {
        let remedy = match self {
            Self::Unreadable { .. } => "check the path and its permissions",
            Self::Syntax { .. } | Self::NestedTooDeeply(_) => "correct the TOML",
            Self::ServiceNotATable(_) => "begin it with [services.NAME]",
            Self::ServiceName(_) => &format!("use up to {NAME_CHARS_MAX} letters, digits, - and _"),
            Self::TooManyServices(_) => "run a second instance",
            Self::UnknownKey { closest: Some(closest), .. } => &format!("did you mean {closest}?"),
            Self::UnknownKey { closest: None, .. } => {
                "`hawser run --help` lists every key, as a flag"
            }
            Self::TopLevelKeyInService { .. } => "move it above the first [services.NAME]",
            Self::SharedListen(_) => "give each its own",
            Self::Key { error, .. } => error.remedy()?,
            Self::InService { error, .. } | Self::Validation(error) => error.remedy()?,
        };
        Some(remedy.to_owned())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path.display(), self.line)
    }
}
