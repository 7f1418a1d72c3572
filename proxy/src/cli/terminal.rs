//! Output for people. On a terminal it is wrapped to the width, and coloured.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;

use anstream::{AutoStream, ColorChoice};
use anstyle::AnsiColor;
use rustix::termios::tcgetwinsize;

use crate::failure::Failure;

const WIDTH_MIN: usize = 40;
/// This is used for a terminal that does not report its size.
const DEFAULT_WIDTH: usize = 80;

#[derive(Clone, Copy)]
pub(super) enum Style {
    Heading,
    Good,
    Warning,
    Bad,
}

/// Collects a command's output, which [`Terminal::print`] then writes in one piece.
pub(super) struct Terminal {
    text: String,
    colour: bool,
    /// This is `None` for a pipe, where lines stay whole for `grep`.
    width: Option<usize>,
}

impl Terminal {
    pub(super) fn new() -> Self {
        let colour = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
        Self { text: String::new(), colour, width: width_of(io::stdout()) }
    }

    /// Says on standard error why the program ends.
    pub(super) fn complain(failure: &Failure) {
        const PREFIX: &str = "hawser: ";
        let mut terminal =
            Self { text: String::new(), colour: false, width: width_of(io::stderr()) };
        terminal.paragraph(PREFIX, PREFIX.len(), &failure.line());
        let _ = io::stderr().write_all(terminal.text.as_bytes());
    }

    pub(super) fn paint(&self, style: Style, text: &str) -> String {
        if !self.colour {
            return text.to_owned();
        }
        let style = match style {
            Style::Heading => anstyle::Style::new().bold(),
            Style::Good => AnsiColor::Green.on_default(),
            Style::Warning => AnsiColor::Yellow.on_default(),
            Style::Bad => AnsiColor::Red.on_default(),
        };
        format!("{style}{text}{style:#}")
    }

    pub(super) fn line(&mut self, line: &str) {
        self.text.push_str(line.trim_end_matches(' '));
        self.text.push('\n');
    }

    /// Wraps `text`, with every line indented by `indent` columns. `label` replaces the indent of
    /// the first line, so it must be empty or that wide.
    pub(super) fn paragraph(&mut self, label: &str, indent: usize, text: &str) {
        let text = clean(text);
        let width = match self.width {
            Some(width) => width.saturating_sub(indent).max(WIDTH_MIN / 2),
            None => usize::MAX,
        };
        let options =
            textwrap::Options::new(width).word_splitter(textwrap::WordSplitter::NoHyphenation);
        let margin = " ".repeat(indent);
        for (index, line) in textwrap::wrap(&text, options).iter().enumerate() {
            let prefix = if index == 0 && !label.is_empty() { label } else { &margin };
            self.line(&format!("{prefix}{line}"));
        }
    }

    /// Cuts off the lines that would scroll the first ones away.
    pub(super) fn fit_to_screen(self) -> Self {
        let rows = tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_row);
        self.fit_to(rows.into())
    }

    fn fit_to(mut self, rows: usize) -> Self {
        let lines = self.text.lines().count();
        // One row is for the cursor, and one says how many lines were cut.
        let Some(kept) = rows.checked_sub(2) else { return self };
        if lines >= rows {
            self.text = self.text.split_inclusive('\n').take(kept).collect();
            self.line(&format!("... and {} more lines", lines - kept));
        }
        self
    }

    pub(super) fn print(self) -> Result<(), Failure> {
        print(&self.text)
    }
}

fn width_of(stream: impl AsFd + IsTerminal) -> Option<usize> {
    if !stream.is_terminal() {
        return None;
    }
    match tcgetwinsize(stream) {
        Ok(size) if size.ws_col > 0 => Some(usize::from(size.ws_col).max(WIDTH_MIN)),
        _ => Some(DEFAULT_WIDTH),
    }
}

/// Removes control characters, so that the process behind a control socket cannot send escape
/// sequences to the user's terminal.
pub(super) fn clean(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub(super) fn print(text: &str) -> Result<(), Failure> {
    let mut stdout = io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // The reader, such as `head`, has read all that it wants.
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
