//! Text from outside: files as people save them, and words from servers on their way to a log.

mod file;
pub mod secret;

use std::fmt::Display;
use std::io;

pub use self::file::decode;
pub use self::file::read;
pub use self::file::read_up_to;

const PRINTABLE_CHARS_MAX: usize = 300;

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
    fn a_server_cannot_forge_a_log_line_or_fill_the_log() {
        assert_eq!(printable("a\n\u{1b}[2J\u{202e}\"b\""), r#"a\n\u{1b}[2J\u{202e}"b""#);
        assert_eq!(printable(&"x".repeat(10_000)).len(), PRINTABLE_CHARS_MAX + 3);
    }
}
