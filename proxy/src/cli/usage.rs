//! Turns the argument parser's complaints into one sentence with a remedy.

use std::error::Error;

use clap::error::{ContextKind, ErrorKind};
use hawser_health::text::{printable, secret};

use crate::failure::Failure;

pub(crate) fn explain(error: clap::Error) -> Failure {
    match error.kind() {
        ErrorKind::DisplayHelp
        | ErrorKind::DisplayVersion
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => error.exit(),
        _ => Failure::usage(sentence(&error)),
    }
}

pub(crate) fn sentence(error: &clap::Error) -> String {
    let context = |kind| error.get(kind).map(ToString::to_string).filter(|text| !text.is_empty());
    let context = |kind| context(kind).map(secret::hidden);
    let argument = context(ContextKind::InvalidArg).unwrap_or_default();
    let flag = argument.split([' ', '=']).next().filter(|flag| !flag.starts_with('('));
    let flag = flag.unwrap_or(&argument);
    let value = context(ContextKind::InvalidValue);
    let help = || "see the command's --help".to_owned();
    let suggest = |kind| context(kind).map(|name| format!("did you mean {name}?"));

    match (error.kind(), value) {
        (ErrorKind::InvalidSubcommand, _) => {
            let command = context(ContextKind::InvalidSubcommand).unwrap_or_default();
            let remedy = suggest(ContextKind::SuggestedSubcommand)
                .unwrap_or_else(|| "see `hawser --help`".to_owned());
            format!("there is no command {command}; {remedy}")
        }
        (ErrorKind::UnknownArgument, _) => {
            format!(
                "{flag} is not a flag of this command; {}",
                suggest(ContextKind::SuggestedArg).unwrap_or_else(help)
            )
        }
        (
            ErrorKind::InvalidValue | ErrorKind::ValueValidation | ErrorKind::TooManyValues,
            Some(value),
        ) => {
            let choices =
                context(ContextKind::ValidValue).map(|choices| format!("choose one of {choices}"));
            let remedy = error.source().map(ToString::to_string).or(choices).unwrap_or_else(help);
            format!("{flag} \"{}\" is not valid: {remedy}", printable(&without_password(&value)))
        }
        (ErrorKind::InvalidValue | ErrorKind::ValueValidation, None) => {
            format!("{flag} needs a value; {}", help())
        }
        _ => {
            let rendered = error.to_string();
            let first_paragraph: Vec<_> =
                rendered.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
            format!("{}; {}", first_paragraph.join(" ").trim_start_matches("error: "), help())
        }
    }
}

/// A URL given by mistake may carry one.
fn without_password(value: &str) -> String {
    value.rsplit_once('@').map_or_else(|| value.to_owned(), |(_, host)| format!("...@{host}"))
}
