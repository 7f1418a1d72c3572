//! Why a file of the node cannot be used at the moment, and the limits on those files.

use std::io::ErrorKind;
use std::path::PathBuf;

use hawser_net::text::secret;

use super::origin::Origin;
use crate::failure::{Diagnostic, FailureKind};

/// The totals for one survey. Drop-ins and `EnvironmentFile=` can name any number of files.
pub(super) const FILES_MAX: usize = 256;
pub(super) const TOTAL_MIB_MAX: usize = 2;
/// The totals for one key of `config.yaml`. Aliases and `key+` could otherwise expand a small file
/// to any size.
pub(super) const KEY_VALUES_MAX: usize = 256;
pub(super) const KEY_KIB_MAX: usize = 64;
pub(super) const VARIABLES_MAX: usize = 4096;
/// The limit on a command line with its variables expanded. Two small files could otherwise expand
/// to gigabytes.
pub(super) const COMMAND_KIB_MAX: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NodeError {
    #[error("{}: cannot read it: {cause}", secret::shown(.path))]
    Unreadable { path: PathBuf, kind: ErrorKind, cause: String },
    #[error("{}: it does not exist", secret::shown(.0))]
    ConfigMissing(PathBuf),
    #[error("{0}: the configuration is at a URL, which hawser does not fetch")]
    ConfigAtUrl(Origin),
    #[error("{0}: it is incomplete")]
    Incomplete(Origin),
    #[error("{0}: this is not YAML of the form `key: value`")]
    MalformedYaml(Origin),
    #[error("{origin}: {limit}")]
    YamlPastLimit { origin: Origin, limit: String },
    #[error("{origin}: {flag} {error}")]
    InvalidValue { origin: Origin, flag: &'static str, error: FlagValueError },
    #[error("{0}: ExecStart leaves a quote open")]
    UnclosedQuote(Origin),
    #[error(
        "{0}: with it the node's settings pass the limit of {FILES_MAX} files or {TOTAL_MIB_MAX} MiB"
    )]
    TooManyFiles(Origin),
    #[error("{0}: this key passes the limit of {KEY_VALUES_MAX} values or {KEY_KIB_MAX} KiB")]
    KeyTooLarge(Origin),
    #[error("{0}: the service has more than the limit of {VARIABLES_MAX} variables")]
    TooManyVariables(Origin),
    #[error(
        "{0}: the command line, with its variables expanded, is longer than the limit of {COMMAND_KIB_MAX} KiB"
    )]
    CommandTooLong(Origin),
}

/// The message follows the name of one of RKE2's or k3s's flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FlagValueError {
    #[error("is neither true nor false")]
    Boolean,
    #[error("is not a port")]
    Port,
    #[error("is not a server's URL")]
    ServerUrl,
}

impl Diagnostic for NodeError {
    fn kind(&self) -> FailureKind {
        FailureKind::Usage
    }

    fn remedy(&self) -> Option<String> {
        let remedy = match self {
            Self::Unreadable { kind: ErrorKind::PermissionDenied, .. } => {
                "run hawser as root, with CAP_DAC_READ_SEARCH and ProtectHome=read-only as in its unit"
            }
            Self::Unreadable { .. } => "correct it",
            Self::UnclosedQuote(_) => "close the quote",
            Self::ConfigMissing(_) => "create it",
            Self::ConfigAtUrl(_) => "give a copy with --node-config",
            Self::Incomplete(_) => "RKE2 or k3s writes it again when it starts",
            Self::MalformedYaml(_) => "check indentation, tabs and quotes",
            Self::YamlPastLimit { .. } => "simplify it",
            Self::InvalidValue { error, .. } => match error {
                FlagValueError::Boolean => "write one of those",
                FlagValueError::Port => "give a number up to 65535",
                FlagValueError::ServerUrl => "write it as https://HOST:PORT",
            },
            Self::TooManyFiles(_) | Self::TooManyVariables(_) => "remove some",
            Self::KeyTooLarge(_) | Self::CommandTooLong(_) => "shorten it",
        };
        Some(remedy.to_owned())
    }
}
