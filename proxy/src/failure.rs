//! Why the program ends early, in one sentence that names the cause and the remedy.

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// Bad usage or configuration.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Runtime(String),
}

impl Failure {
    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::Runtime(_) => 1,
            Self::Usage(_) => 2,
        }
    }

    /// One line, whatever a file name holds.
    pub(crate) fn line(&self) -> String {
        self.to_string().replace(char::is_control, " ")
    }

    /// For `map_err`: "cannot {action}: {error}".
    pub(crate) fn cannot(action: &str) -> impl Fn(std::io::Error) -> Self {
        move |error| {
            Self::Runtime(format!("cannot {action}: {}", hawser_health::text::plain(&error)))
        }
    }
}

impl From<hawser_health::CredentialError> for Failure {
    fn from(error: hawser_health::CredentialError) -> Self {
        Self::Usage(error.to_string())
    }
}
