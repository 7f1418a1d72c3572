//! Why a YAML document is refused, and the limits on a document.

use std::fmt;

pub(super) const DEPTH_MAX: usize = 64;
/// This limit and the next count an alias's contents each time that the alias is used.
pub(super) const NODES_MAX: usize = 250_000;
pub(super) const TEXT_MIB_MAX: usize = 16;

/// Why a document was refused, and at which line. It holds none of the document's text.
#[derive(Debug)]
pub struct YamlError {
    pub(super) line: Option<usize>,
    pub(super) cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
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

impl YamlError {
    pub(super) fn at(line: usize, cause: Cause) -> Self {
        Self { line: Some(line), cause }
    }

    /// The line of the mistake, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// Describes the limit that the document passes. Returns `None` for any other error.
    pub fn exceeded_limit(&self) -> Option<String> {
        matches!(self.cause, Cause::TooDeep | Cause::TooLarge).then(|| self.cause.to_string())
    }
}

impl fmt::Display for YamlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "at line {line} {}", self.cause),
            None => self.cause.fmt(f),
        }
    }
}

impl std::error::Error for YamlError {}

/// serde's messages are dropped, because they quote the value.
impl serde::de::Error for YamlError {
    fn custom<T: fmt::Display>(_message: T) -> Self {
        Self { line: None, cause: Cause::WrongType }
    }

    fn missing_field(_field: &'static str) -> Self {
        Self { line: None, cause: Cause::MissingKey }
    }
}
