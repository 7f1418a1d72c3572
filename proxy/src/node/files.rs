//! Reading files that may be absent.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use hawser_health::text;

/// A file that cannot be used just now: its path, the line if there is one, the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Problem(pub(super) String);

/// Where the node's `/` is.
#[derive(Clone, Copy)]
pub(super) struct Root<'a>(pub(super) &'a Path);

impl Root<'_> {
    /// A relative path also starts here, as it does for a system service.
    pub(super) fn join(self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }
}

pub(super) fn read(path: &Path) -> Result<Option<String>, Problem> {
    unless_absent(path, text::read(path))
}

/// The names in a directory, in order.
pub(super) fn list(directory: &Path) -> Result<Vec<String>, Problem> {
    let names = directory.read_dir().and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    });
    let mut names: Vec<_> = unless_absent(directory, names)?.unwrap_or_default();
    names.sort();
    Ok(names)
}

fn unless_absent<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>, Problem> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => {
            let remedy = match error.kind() {
                ErrorKind::PermissionDenied => "run hawser as root",
                _ => "correct it",
            };
            let (path, cause) = (path.display(), text::plain(&error));
            Err(Problem(format!("{path}: cannot read it: {cause}; {remedy}")))
        }
    }
}
