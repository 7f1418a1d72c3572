//! Where a piece of the node's configuration came from, so that an error can point to it.

use std::fmt;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    File(PathBuf),
    Line(PathBuf, usize),
    ProcessEnvironment,
}

/// An argument, a variable's value or a key's value. It is not `Debug`, because it may be the join
/// token.
#[derive(Clone)]
pub(super) struct SourcedText {
    pub(super) text: String,
    pub(super) origin: Origin,
}

impl SourcedText {
    pub(super) fn new(text: &str, origin: &Origin) -> Self {
        Self { text: text.to_owned(), origin: origin.clone() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Line(path, line) => write!(f, "{}:{line}", path.display()),
            Self::ProcessEnvironment => f.write_str("hawser's environment"),
        }
    }
}
