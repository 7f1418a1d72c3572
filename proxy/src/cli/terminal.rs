//! Text for people: wrapped to the terminal's width, and coloured where that is welcome.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;

use crate::failure::Failure;

const WIDTH_MIN: usize = 40;

#[derive(Clone, Copy)]
pub(super) enum Style {
    Bold = 1,
    Bad = 31,
    Good = 32,
    Doubtful = 33,
}

pub(super) struct Terminal {
    text: String,
    colour: bool,
    /// Nothing for a pipe, where a line stays whole for `grep`.
    width: Option<usize>,
}

impl Terminal {
    pub(super) fn new() -> Self {
        Self::of(io::stdout())
    }

    /// Says on standard error why the program ends.
    pub(super) fn complain(failure: &Failure) {
        let mut terminal = Self::of(io::stderr());
        terminal.paragraph("hawser: ", "hawser: ".len(), &failure.line());
        let _ = io::stderr().write_all(terminal.text.as_bytes());
    }

    fn of(stream: impl AsFd + IsTerminal) -> Self {
        let is_terminal = stream.is_terminal();
        let is_set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let columns =
            rustix::termios::tcgetwinsize(stream).map_or(0, |size| usize::from(size.ws_col));
        Self {
            text: String::new(),
            colour: is_terminal
                && is_set("NO_COLOR").is_none()
                && is_set("TERM").is_none_or(|term| term != "dumb"),
            width: is_terminal.then_some(if columns == 0 { 80 } else { columns.max(WIDTH_MIN) }),
        }
    }

    pub(super) fn is_interactive(&self) -> bool {
        self.width.is_some()
    }

    pub(super) fn paint(&self, style: Style, text: &str) -> String {
        if self.colour { format!("\x1b[{}m{text}\x1b[0m", style as u8) } else { text.to_owned() }
    }

    pub(super) fn line(&mut self, line: &str) {
        self.text.extend([line.trim_end_matches(' '), "\n"]);
    }

    /// `label` takes up `indent` columns, and `text` goes on below itself.
    pub(super) fn paragraph(&mut self, label: &str, indent: usize, text: &str) {
        let text = clean(text);
        let width =
            self.width.map_or(usize::MAX, |width| width.saturating_sub(indent).max(WIDTH_MIN / 2));
        let options =
            textwrap::Options::new(width).word_splitter(textwrap::WordSplitter::NoHyphenation);
        let margin = " ".repeat(indent);
        for (number, line) in textwrap::wrap(&text, options).iter().enumerate() {
            self.line(&format!(
                "{}{line}",
                if number == 0 && !label.is_empty() { label } else { &margin }
            ));
        }
    }

    /// Cuts off the lines that would scroll the first ones away.
    pub(super) fn fit_to_screen(self) -> Self {
        let rows = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_row);
        self.fit_to(rows.into())
    }

    fn fit_to(mut self, rows: usize) -> Self {
        let lines = self.text.lines().count();
        // The cursor takes the last row.
        if let Some(kept) = rows.checked_sub(2).filter(|_| lines >= rows) {
            self.text = self.text.split_inclusive('\n').take(kept).collect();
            self.line(&format!("... and {} more lines", lines - kept));
        }
        self
    }

    pub(super) fn print(self) -> Result<(), Failure> {
        print(&self.text)
    }
}

/// Whoever is behind a control socket must not be able to drive the terminal.
pub(super) fn clean(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub(super) fn print(text: &str) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        // The reader, such as `head`, has had enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        written => written.map_err(Failure::cannot("write the output")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_screen_keeps_its_top() {
        let fitted = |rows| {
            let terminal = Terminal { text: "a\nb\nc\nd\n".to_owned(), colour: false, width: None };
            terminal.fit_to(rows).text
        };
        assert_eq!(fitted(4), "a\nb\n... and 2 more lines\n");
        assert_eq!(fitted(5), "a\nb\nc\nd\n");
        assert_eq!(fitted(0), fitted(5), "a pipe has no rows");
    }
}
