//! Splits a unit file into its assignments.

/// One `Key=value` of the `[Service]` section, with its continuation lines joined.
pub(super) struct Assignment {
    /// The number of its first line in the file.
    pub(super) line: usize,
    pub(super) key: String,
    pub(super) value: String,
}

pub(super) fn service_assignments(contents: &str) -> Vec<Assignment> {
    let mut assignments = Vec::new();
    let mut is_in_service = false;
    for (line, text) in joined_lines(contents) {
        let text = text.trim_ascii();
        if text.starts_with('[') {
            is_in_service = text == "[Service]";
        } else if is_in_service && let Some((key, value)) = text.split_once('=') {
            let key = key.trim_ascii().to_owned();
            assignments.push(Assignment { line, key, value: value.trim_ascii().to_owned() });
        }
    }
    assignments
}

/// A line that ends in an unescaped backslash is joined to the next one that is no comment, with a
/// space in place of the backslash.
fn joined_lines(contents: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut is_continuation = false;
    let contents = contents.replace("\r\n", "\n").replace(['\r', '\0'], "\n");
    for (index, line) in contents.lines().enumerate() {
        if line.trim_ascii_start().starts_with(['#', ';']) {
            continue;
        }
        let backslashes = line.len() - line.trim_end_matches('\\').len();
        let is_continued = backslashes % 2 == 1;
        let text =
            if is_continued { format!("{} ", &line[..line.len() - 1]) } else { line.to_owned() };
        match lines.last_mut() {
            Some((_, previous)) if is_continuation => previous.push_str(&text),
            _ => lines.push((index + 1, text)),
        }
        is_continuation = is_continued;
    }
    lines
}
