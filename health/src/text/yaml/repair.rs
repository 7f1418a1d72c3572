//! Go reads YAML 1.1, which allows some spellings that the YAML 1.2 of hawser's parser does not.
//! This respells the place where the parser stopped, and keeps every value and line number.

use serde_saphyr::granit_parser::{ErrorKind, ScanError};

/// Returns `None` for a mistake of any other kind. `is_in_flow` says that the place is within
/// brackets or braces.
pub(super) fn repaired(text: &str, error: &ScanError, is_in_flow: bool) -> Option<String> {
    let (before, after) = text.split_at_checked(error.marker().byte_offset()?)?;
    match error.kind() {
        ErrorKind::CommentNotSeparated
        | ErrorKind::InvalidTrailingSingleQuotedScalar
        | ErrorKind::InvalidTrailingDoubleQuotedScalar
            if after.starts_with('#') && !before.ends_with(' ') =>
        {
            Some(format!("{before} {after}"))
        }
        ErrorKind::FlowMappingValueAdjacentCollection if !before.ends_with(' ') => {
            Some(format!("{before} {after}"))
        }
        // This tab indents a later line of a quoted value.
        ErrorKind::TabInIndentation => Some(format!("{before} {}", after.strip_prefix('\t')?)),
        ErrorKind::TabInBlockIndentation if is_in_flow => {
            let unindented = before.trim_end_matches([' ', '\t']);
            before[unindented.len()..].contains('\t').then(|| format!("{unindented} {after}"))
        }
        ErrorKind::UnknownQuotedScalarEscape => {
            Some(format!("{before}{}", without_escaped_apostrophe(after)?))
        }
        _ => None,
    }
}

/// Replaces the first `\'` of the double-quoted value with which `text` begins.
fn without_escaped_apostrophe(text: &str) -> Option<String> {
    let mut characters = text.char_indices().skip(1);
    loop {
        let (index, character) = characters.next()?;
        if character == '"' {
            return None;
        }
        if character == '\\' && characters.next()?.1 == '\'' {
            return Some(format!("{}{}", &text[..index], &text[index + 1..]));
        }
    }
}
