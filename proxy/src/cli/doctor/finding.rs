//! One line of `doctor`'s report.

use std::fmt::Display;

pub(super) enum Finding {
    Fine {
        what: String,
    },
    Warning {
        what: String,
        remedy: String,
    },
    /// A problem makes `doctor` fail.
    Problem {
        what: String,
        remedy: String,
    },
}

impl Finding {
    pub(super) fn fine(what: impl Display) -> Self {
        Self::Fine { what: what.to_string() }
    }

    pub(super) fn warning(what: impl Display, remedy: impl Display) -> Self {
        Self::Warning { what: what.to_string(), remedy: remedy.to_string() }
    }

    pub(super) fn is_problem(&self, text: &str) -> bool {
        matches!(self, Self::Problem { what, .. } if what == text)
    }

    /// Turns a problem into a warning.
    pub(super) fn tolerated(self) -> Self {
        match self {
            Self::Problem { what, remedy } => Self::Warning { what, remedy },
            other => other,
        }
    }

    pub(super) fn problem(what: impl Display, remedy: impl Display) -> Self {
        Self::Problem { what: what.to_string(), remedy: remedy.to_string() }
    }
}
