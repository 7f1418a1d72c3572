//! YAML within bounds. The parser's own words are never passed on: they may quote a secret.

use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{Error, ExternalMessageSource, Options};

const DEPTH_MAX: usize = 64;
/// These two count what aliases stand for each time that they are used.
const NODES_MAX: usize = 250_000;
const TEXT_MIB_MAX: usize = 16;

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
            // Hundreds of contexts may well share one CA.
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// The limit that was passed, if that is what the error is.
pub fn excess(error: &Error) -> Option<String> {
    let too_deep = || format!("the YAML is nested deeper than the limit of {DEPTH_MAX} levels");
    match error {
        Error::AliasError { error, .. } => excess(error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. }
        | Error::AliasReplayStackDepthExceeded { .. } => Some(too_deep()),
        Error::ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(error) => {
                matches!(error.kind(), ErrorKind::RecursionLimitExceeded).then(too_deep)
            }
            _ => None,
        },
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => Some(format!(
            "the YAML, with its aliases expanded, passes the limit of {NODES_MAX} values or {TEXT_MIB_MAX} MiB"
        )),
        _ => None,
    }
}

/// The error names the line and the cause.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_saphyr::from_str_with_options(text, options()).map_err(|error| {
        let mistake = match error {
            Error::ExternalMessage { .. } | Error::IndentationError { .. } => {
                "the YAML is malformed (check indentation, tabs and quotes)"
            }
            Error::DuplicateMappingKey { .. } => "a key appears twice",
            Error::MultipleDocuments { .. } => "a second document begins",
            Error::SerdeMissingField { .. } => "a required key is missing",
            _ => "a value has the wrong form",
        };
        let cause = excess(&error).unwrap_or_else(|| mistake.to_owned());
        match error.location() {
            Some(location) => format!("at line {} {cause}", location.line()),
            None => cause,
        }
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
