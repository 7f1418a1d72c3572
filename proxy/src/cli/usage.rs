//! Converts clap's errors to a [`UsageError`], which prints as one sentence with a remedy.

use std::error::Error;

use clap::error::{ContextKind, ErrorKind};
use hawser_net::text::secret;

use crate::config::{ValueError, redacted};
use crate::failure::{Diagnostic, FailureKind};

const SEE_HELP: &str = "see the command's --help";

/// A mistake on the command line or in a variable. Secrets have been removed from every field.
#[derive(Debug, thiserror::Error)]
pub(super) enum UsageError {
    #[error("there is no command {command}")]
    UnknownCommand { command: String, suggestion: Option<String> },
    #[error("{flag} is not a flag of this command")]
    UnknownFlag { flag: String, suggestion: Option<String> },
    #[error("{flag} needs a value")]
    MissingValue { flag: String },
    #[error("{flag} takes no value")]
    UnexpectedValue { flag: String },
    #[error("{flag} \"{value}\" is not valid: {reason}")]
    InvalidValue { flag: String, value: String, reason: String, remedy: Option<&'static str> },
    #[error("the argument '{argument}' cannot be used multiple times")]
    Repeated { argument: String },
    #[error("the following required arguments were not provided: {arguments}")]
    MissingArguments { arguments: String },
    #[error("{0}")]
    Other(ErrorKind),
}

impl Diagnostic for UsageError {
    fn kind(&self) -> FailureKind {
        FailureKind::Usage
    }

    fn remedy(&self) -> Option<String> {
        match self {
            Self::UnknownCommand { suggestion: Some(name), .. }
            | Self::UnknownFlag { suggestion: Some(name), .. } => {
                Some(format!("did you mean {name}?"))
            }
            Self::UnknownCommand { .. } => Some("see `hawser --help`".to_owned()),
            Self::InvalidValue { remedy, .. } => remedy.map(str::to_owned),
            _ => Some(SEE_HELP.to_owned()),
        }
    }
}

impl From<clap::Error> for UsageError {
    fn from(error: clap::Error) -> Self {
        let argument = context(&error, ContextKind::InvalidArg).unwrap_or_default();
        match error.kind() {
            ErrorKind::InvalidSubcommand => {
                let command = context(&error, ContextKind::InvalidSubcommand).unwrap_or_default();
                let suggestion = context(&error, ContextKind::SuggestedSubcommand);
                Self::UnknownCommand { command: secret::hidden(command), suggestion }
            }
            ErrorKind::UnknownArgument => {
                let suggestion = context(&error, ContextKind::SuggestedArg);
                Self::UnknownFlag { flag: flag_name(argument), suggestion }
            }
            ErrorKind::InvalidValue | ErrorKind::ValueValidation | ErrorKind::TooManyValues => {
                value_error(flag_name(argument), &error)
            }
            ErrorKind::ArgumentConflict if is_repeated(&error) => Self::Repeated { argument },
            ErrorKind::MissingRequiredArgument => Self::MissingArguments { arguments: argument },
            kind => Self::Other(kind),
        }
    }
}

/// clap reports a request for the help or the version as an error too.
pub(super) fn is_help_or_version(error: &clap::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::DisplayHelp
            | ErrorKind::DisplayVersion
            | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
    )
}

fn value_error(flag: String, error: &clap::Error) -> UsageError {
    let Some(value) = context(error, ContextKind::InvalidValue) else {
        return match error.kind() {
            ErrorKind::TooManyValues => UsageError::UnexpectedValue { flag },
            _ => UsageError::MissingValue { flag },
        };
    };
    let reason = match (error.source(), context(error, ContextKind::ValidValue)) {
        (Some(source), _) => source.to_string(),
        (None, Some(choices)) => format!("choose one of {choices}"),
        (None, None) => SEE_HELP.to_owned(),
    };
    let parser_error = error.source().and_then(|source| source.downcast_ref::<ValueError>());
    let remedy = parser_error.and_then(ValueError::remedy);
    UsageError::InvalidValue { flag, value: redacted(&value), reason, remedy }
}

/// clap reports a flag that is given twice as being in conflict with itself.
fn is_repeated(error: &clap::Error) -> bool {
    error.get(ContextKind::InvalidArg) == error.get(ContextKind::PriorArg)
}

/// clap gives an argument only as it is displayed, such as `--probe <KIND>`, or as it was typed.
fn flag_name(argument: String) -> String {
    if secret::has_its_form(&argument) {
        return secret::hidden(argument);
    }
    match argument.split_once([' ', '=']) {
        Some((name, _value)) => name.to_owned(),
        None => argument,
    }
}

/// Returns `None` if the error lacks this detail, or if the detail is empty.
fn context(error: &clap::Error, kind: ContextKind) -> Option<String> {
    error.get(kind).map(ToString::to_string).filter(|text| !text.is_empty())
}
