//! Converts the value of one TOML key to its setting's type, with the parser that its flag uses.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use toml::de::DeValue;

use super::validation::ListTooLong;
use super::values::{self, ValueError, redacted};

pub(super) type ValueParser<T> = fn(&str) -> Result<T, ValueError>;

/// What is wrong with a key's value. The message follows the key's name.
#[derive(Debug, thiserror::Error)]
pub(crate) enum KeyError {
    #[error("is a switch")]
    NotABoolean,
    #[error("takes one value")]
    UnexpectedList,
    #[error("cannot be this {0}")]
    UnexpectedType(&'static str),
    #[error("needs a value")]
    Empty,
    #[error(transparent)]
    ListTooLong(#[from] ListTooLong),
    /// `value` has been redacted.
    #[error("\"{value}\" is not valid: {error}")]
    Invalid { value: String, error: ValueError },
}

impl KeyError {
    pub(super) fn remedy(&self) -> Option<&'static str> {
        match self {
            Self::NotABoolean => Some("write true or false, without quotes"),
            Self::UnexpectedList => Some("remove the brackets"),
            Self::UnexpectedType(_) => Some("write its value in quotes"),
            Self::Empty => Some("see the command's --help"),
            Self::ListTooLong(_) => Some(ListTooLong::REMEDY),
            Self::Invalid { error, .. } => error.remedy(),
        }
    }

    fn invalid(text: &str, error: ValueError) -> Self {
        if text.is_empty() { Self::Empty } else { Self::Invalid { value: redacted(text), error } }
    }
}

/// Each method returns the type of a flag's field: a `bool`, a `Vec`, or an `Option` that is `Some`.
#[derive(Clone, Copy)]
pub(super) struct FileValue<'a> {
    value: &'a DeValue<'a>,
    /// The directory that holds the file.
    directory: &'a Path,
}

impl<'a> FileValue<'a> {
    pub(super) fn new(value: &'a DeValue<'a>, directory: &'a Path) -> Self {
        Self { value, directory }
    }

    pub(super) fn switch(self) -> Result<bool, KeyError> {
        match self.value {
            DeValue::Boolean(is_on) => Ok(*is_on),
            DeValue::Array(_) => Err(KeyError::UnexpectedList),
            _ => Err(KeyError::NotABoolean),
        }
    }

    pub(super) fn single<T>(self, parser: ValueParser<T>) -> Result<Option<T>, KeyError> {
        parse(self.single_text()?, parser).map(Some)
    }

    pub(super) fn choice<T: ValueEnum>(self) -> Result<Option<T>, KeyError> {
        self.single(values::choice)
    }

    /// A relative path starts at the file's directory, wherever hawser is started. `@name` is an
    /// abstract socket, and stays as it is.
    pub(super) fn path(self) -> Result<Option<PathBuf>, KeyError> {
        let text = self.single_text()?;
        if text.is_empty() {
            return Err(KeyError::Empty);
        }
        let path = if self.value.is_str() && !text.starts_with('@') {
            self.directory.join(text)
        } else {
            PathBuf::from(text)
        };
        match values::check_path(&path) {
            Ok(()) => Ok(Some(path)),
            Err(error) => Err(KeyError::invalid(&path.to_string_lossy(), error)),
        }
    }

    /// Accepts an array or a single value. As in a flag, commas separate the items of a string.
    pub(super) fn list<T>(self, parser: ValueParser<T>, limit: usize) -> Result<Vec<T>, KeyError> {
        let mut texts = Vec::new();
        if let DeValue::Array(elements) = self.value {
            for element in elements.iter() {
                texts.push(scalar_text(element.get_ref())?);
            }
        } else {
            texts.push(scalar_text(self.value)?);
        }
        let items = texts.iter().flat_map(|text| text.split(','));
        ListTooLong::check(items.clone().count(), limit)?;
        items.map(|item| parse(item, parser)).collect()
    }

    fn single_text(self) -> Result<&'a str, KeyError> {
        if self.value.is_array() {
            return Err(KeyError::UnexpectedList);
        }
        scalar_text(self.value)
    }
}

fn parse<T>(text: &str, parser: ValueParser<T>) -> Result<T, KeyError> {
    parser(text).map_err(|error| KeyError::invalid(text, error))
}

/// Returns the value as it would be written after a flag.
fn scalar_text<'a>(value: &'a DeValue<'_>) -> Result<&'a str, KeyError> {
    match value {
        DeValue::String(text) => Ok(text),
        DeValue::Integer(number) if number.radix() == 10 => Ok(number.as_str()),
        DeValue::Boolean(true) => Ok("true"),
        DeValue::Boolean(false) => Ok("false"),
        _ => Err(KeyError::UnexpectedType(value.type_str())),
    }
}
