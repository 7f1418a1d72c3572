//! Reading files that may be absent.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use hawser_health::text::{self, secret};

/// For one survey, in all. Drop-ins and `EnvironmentFile=` can name any number of files.
const FILES_MAX: usize = 256;
const MIB_MAX: usize = 2;

/// A file that cannot be used just now: its path, the line if there is one, the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Problem(pub(super) String);

/// Where the node's `/` is, and how much of it one survey has read.
pub(super) struct Root<'a> {
    path: &'a Path,
    files: Cell<usize>,
    bytes: Cell<usize>,
}

impl<'a> Root<'a> {
    pub(super) fn new(path: &'a Path) -> Self {
        Self { path, files: Cell::new(0), bytes: Cell::new(0) }
    }

    /// A relative path also starts here, as it does for a system service.
    pub(super) fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        #[cfg(fuzzing)]
        let path = super::fuzzing::confined(path);
        self.path.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// `path` is one that has been joined.
    pub(super) fn read(&self, path: &Path) -> Result<Option<String>, Problem> {
        let Some(text) = unless_absent(path, text::read(path))? else { return Ok(None) };
        self.files.update(|files| files + 1);
        self.bytes.update(|bytes| bytes + text.len());
        if self.files.get() > FILES_MAX || self.bytes.get() > MIB_MAX << 20 {
            return Err(Problem(format!(
                "{}: with it the node's settings pass the limit of {FILES_MAX} files or {MIB_MAX} MiB; remove some",
                path.display()
            )));
        }
        Ok(Some(text))
    }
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
            let (path, cause) = (secret::shown(path), text::plain(&error));
            Err(Problem(format!("{path}: cannot read it: {cause}; {remedy}")))
        }
    }
}
