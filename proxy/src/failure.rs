//! Why a command failed: a cause, a remedy, and the exit status that goes with them.
//!
//! Each module has error types of its own, which implement [`Diagnostic`]. They become a
//! [`Failure`] on their way to the user, and a sentence only when that is printed or logged.

use std::fmt::{self, Display};
use std::io;

use hawser_health::CredentialError;
use hawser_net::text;

/// An error that a user can meet. Its `Display` is the cause alone.
pub(crate) trait Diagnostic: std::error::Error {
    fn kind(&self) -> FailureKind;

    /// What the user can do about it, as a clause that can follow the cause.
    fn remedy(&self) -> Option<String>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// A flag, variable or file is wrong, so trying again cannot help. The exit status is 2.
    Usage,
    /// Anything else. The exit status is 1.
    Runtime,
}

/// Its `Display` is one sentence: the cause, then the remedy after a semicolon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    kind: FailureKind,
    cause: String,
    remedy: Option<String>,
}

impl Failure {
    pub(crate) fn usage(cause: impl Display) -> Self {
        Self { kind: FailureKind::Usage, cause: cause.to_string(), remedy: None }
    }

    pub(crate) fn runtime(cause: impl Display) -> Self {
        Self { kind: FailureKind::Runtime, cause: cause.to_string(), remedy: None }
    }

    /// For `map_err` on a system call that has no remedy: "cannot {action}: {error}".
    pub(crate) fn cannot(action: &str) -> impl Fn(io::Error) -> Self {
        move |error| Self::runtime(format!("cannot {action}: {}", text::plain(&error)))
    }

    /// Sets the remedy, in place of any that it had.
    pub(crate) fn with_remedy(self, remedy: impl Display) -> Self {
        Self { remedy: Some(remedy.to_string()), ..self }
    }

    pub(crate) fn cause(&self) -> &str {
        &self.cause
    }

    pub(crate) fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match self.kind {
            FailureKind::Runtime => 1,
            FailureKind::Usage => 2,
        }
    }

    /// The sentence on one line, even if a file name in it has control characters.
    pub(crate) fn line(&self) -> String {
        self.to_string().replace(char::is_control, " ")
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.remedy {
            Some(remedy) => write!(f, "{}; {remedy}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

impl<E: Diagnostic> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { kind: error.kind(), cause: error.to_string(), remedy: error.remedy() }
    }
}

impl From<CredentialError> for Failure {
    fn from(error: CredentialError) -> Self {
        Self { kind: FailureKind::Usage, cause: error.problem(), remedy: error.remedy() }
    }
}
