//! Turns values into text that can stand in a message.

use std::fmt::Display;
use std::io;

const PRINTABLE_CHARS_MAX: usize = 300;

/// Returns `text` as one line of bounded length, with control characters escaped.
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

/// Returns the number with its noun in the right form: "1 connection", "2 connections".
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    let plural = if number == "1" { "" } else { "s" };
    format!("{number} {noun}{plural}")
}

/// Describes an error for use inside a sentence. An error of the operating system is given in
/// lower case, without the number that the standard library appends.
pub fn plain(error: &io::Error) -> String {
    if let Some(wrapped) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        return plain(wrapped);
    }
    let text = error.to_string();
    let Some(code) = error.raw_os_error() else { return text };
    text.trim_end_matches(&format!(" (os error {code})")).to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_cannot_forge_a_log_line_or_fill_the_log() {
        assert_eq!(printable("a\n\u{1b}[2J\u{202e}\"b\""), r#"a\n\u{1b}[2J\u{202e}"b""#);
        assert_eq!(printable(&"x".repeat(10_000)).len(), PRINTABLE_CHARS_MAX + 3);
    }

    #[test]
    fn only_an_error_of_the_system_loses_its_number_and_its_capitals() {
        let missing = || io::Error::from(rustix::io::Errno::NOENT);
        assert_eq!(plain(&missing()), "no such file or directory");
        assert_eq!(plain(&io::Error::other(missing())), "no such file or directory");
        assert_eq!(plain(&io::Error::other("A (os error 2) B")), "A (os error 2) B");
    }
}
