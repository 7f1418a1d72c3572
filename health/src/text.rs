//! Text from outside: files as people save them, and words from servers on their way to a log.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

const FILE_BYTES_MAX: u64 = 4 << 20;
const PRINTABLE_CHARS_MAX: usize = 300;

/// Reads a file of bounded size in UTF-8, or in UTF-16 with a byte-order mark.
pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(io::Error::other(format!("it is larger than {} MiB", FILE_BYTES_MAX >> 20)));
    }
    decode(&bytes).ok_or_else(|| io::Error::other("it is not UTF-8 text"))
}

fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit)).map(Result::ok).collect()
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    }
}

/// Parses YAML. The error names the line and never quotes a value, which may be a secret.
pub fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    use serde_saphyr::Error;
    serde_saphyr::from_str(text).map_err(|error| {
        let cause = match error.without_snippet() {
            Error::ExternalMessage { .. } | Error::IndentationError { .. } => {
                "the YAML is malformed (check indentation, tabs and quotes)"
            }
            Error::DuplicateMappingKey { .. } => "a key appears twice",
            Error::MultipleDocuments { .. } => "a second document begins",
            Error::Budget { .. } => "the YAML is too large or too deeply nested",
            Error::SerdeMissingField { .. } => "a required key is missing",
            _ => "a value has the wrong form",
        };
        match error.location() {
            Some(location) => format!("at line {} {cause}", location.line()),
            None => cause.to_owned(),
        }
    })
}

/// One bounded line with no control characters.
pub fn printable(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars().take(PRINTABLE_CHARS_MAX) {
        match character {
            '"' | '\'' | '\\' => line.push(character),
            _ => line.extend(character.escape_debug()),
        }
    }
    if text.chars().nth(PRINTABLE_CHARS_MAX).is_some() {
        line.push_str("...");
    }
    line
}

/// "1 connection", "2 connections".
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// An error's own words, without the number that the standard library appends.
pub fn plain(error: &io::Error) -> String {
    let text = error.to_string();
    match text.split_once(" (os error") {
        Some((words, _)) => words.to_lowercase(),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_marks_are_understood() {
        for bytes in [&b"a:"[..], b"\xEF\xBB\xBFa:", b"\xFF\xFEa\0:\0", b"\xFE\xFF\0a\0:"] {
            assert_eq!(decode(bytes).as_deref(), Some("a:"));
        }
        assert_eq!(decode(b"\x30\x82\xFF"), None);
    }

    #[test]
    fn a_server_cannot_forge_a_log_line_or_fill_the_log() {
        assert_eq!(printable("a\n\u{1b}[2J\u{202e}\"b\""), r#"a\n\u{1b}[2J\u{202e}"b""#);
        assert_eq!(printable(&"x".repeat(10_000)).len(), PRINTABLE_CHARS_MAX + 3);
    }

    #[test]
    fn a_yaml_error_names_the_line_and_not_the_value() {
        let error = parse_yaml::<std::collections::BTreeMap<String, u8>>("a: 1\nb: hunter2\n");
        assert_eq!(error.unwrap_err(), "at line 2 a value has the wrong form");
    }
}
