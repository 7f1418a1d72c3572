//! A parser of strict YAML 1.2, for programs that use this crate. hawser itself does not use it.

use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{Error, ExternalMessageSource, Options};

use super::error::{Cause, DEPTH_MAX, NODES_MAX, TEXT_MIB_MAX, YamlError};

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
    serde_saphyr::from_str_with_options(text, options()).map_err(|error| {
        let mistake = match error {
            Error::ExternalMessage { .. } | Error::IndentationError { .. } => Cause::Malformed,
            Error::DuplicateMappingKey { .. } => Cause::DuplicateKey,
            Error::MultipleDocuments { .. } => Cause::SecondDocument,
            Error::SerdeMissingField { .. } => Cause::MissingKey,
            _ => Cause::WrongType,
        };
        let line = error.location().map(|location| location.line() as usize);
        YamlError { line, cause: exceeded_limit(&error).unwrap_or(mistake) }.to_string()
    })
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
