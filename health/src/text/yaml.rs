//! Parses YAML within limits. The parser's own messages are never passed on, because they may
//! quote a secret.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{Error, ExternalMessageSource, Options};

const DEPTH_MAX: usize = 64;
/// This limit and the next count an alias's contents each time that the alias is used.
const NODES_MAX: usize = 250_000;
const TEXT_MIB_MAX: usize = 16;

/// Why a document was refused, and at which line. It holds none of the document's text.
#[derive(Debug)]
pub(crate) struct YamlError {
    line: Option<u64>,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("the YAML is nested deeper than the limit of {DEPTH_MAX} levels")]
    TooDeep,
    #[error(
        "the YAML, with its aliases expanded, passes the limit of {NODES_MAX} values or {TEXT_MIB_MAX} MiB"
    )]
    TooLarge,
    #[error("the YAML is malformed (check indentation, tabs and quotes)")]
    Malformed,
    #[error("a key appears twice")]
    DuplicateKey,
    #[error("a second document begins")]
    SecondDocument,
    #[error("a required key is missing")]
    MissingKey,
    #[error("a value has the wrong form")]
    WrongType,
}

impl fmt::Display for YamlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "at line {line} {}", self.cause),
            None => self.cause.fmt(f),
        }
    }
}

impl From<Error> for YamlError {
    fn from(error: Error) -> Self {
        let mistake = match error {
            Error::ExternalMessage { .. } | Error::IndentationError { .. } => Cause::Malformed,
            Error::DuplicateMappingKey { .. } => Cause::DuplicateKey,
            Error::MultipleDocuments { .. } => Cause::SecondDocument,
            Error::SerdeMissingField { .. } => Cause::MissingKey,
            _ => Cause::WrongType,
        };
        Self {
            line: error.location().map(|location| location.line()),
            cause: exceeded_limit(&error).unwrap_or(mistake),
        }
    }
}

/// The parser's options, with the limits on depth and size.
pub fn options() -> Options {
    serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: DEPTH_MAX,
            max_nodes: NODES_MAX,
            max_aliases: NODES_MAX,
            max_anchors: NODES_MAX,
            max_merge_keys: NODES_MAX,
            max_recorded_anchor_events: NODES_MAX,
            max_total_scalar_bytes: TEXT_MIB_MAX << 20,
            max_recorded_anchor_bytes: TEXT_MIB_MAX << 20,
            // Hundreds of contexts may share one CA through an alias.
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// Describes the limit of [`options`] that was exceeded. Returns `None` for any other error.
pub fn excess(error: &Error) -> Option<String> {
    exceeded_limit(error).map(|cause| cause.to_string())
}

fn exceeded_limit(error: &Error) -> Option<Cause> {
    match error {
        Error::AliasError { error, .. } => exceeded_limit(error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. }
        | Error::AliasReplayStackDepthExceeded { .. } => Some(Cause::TooDeep),
        Error::ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(error)
                if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) =>
            {
                Some(Cause::TooDeep)
            }
            _ => None,
        },
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => Some(Cause::TooLarge),
        _ => None,
    }
}

/// Parses one document. The error is a phrase that names the line and the cause.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    deserialize(text).map_err(|error| error.to_string())
}

/// Does the same as [`parse`], with a typed error.
pub(crate) fn deserialize<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    Ok(serde_saphyr::from_str_with_options(text, options())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_names_the_line_and_not_the_value() {
        let error = parse::<std::collections::BTreeMap<String, u8>>("a: 1\nb: hunter2\n");
        assert_eq!(error.unwrap_err(), "at line 2 a value has the wrong form");
    }
}
