//! Reads files and directories that may be absent, within the limits of one survey.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use hawser_net::text;

use super::error::{FILES_MAX, NodeError, TOTAL_MIB_MAX};
use super::origin::Origin;

/// The directory that is the node's `/`, and how much one survey has read under it.
pub(super) struct Root<'a> {
    path: &'a Path,
    files_read: Cell<usize>,
    bytes_read: Cell<usize>,
}

impl<'a> Root<'a> {
    pub(super) fn new(path: &'a Path) -> Self {
        Self { path, files_read: Cell::new(0), bytes_read: Cell::new(0) }
    }

    /// A relative path also starts at the root, which is a system service's working directory.
    pub(super) fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        // A fuzzer's input must not lead the survey out of its temporary directory.
        if cfg!(fuzzing) && path.components().any(|part| part == Component::ParentDir) {
            return self.path.join("out");
        }
        self.path.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Returns `None` if the file is absent. `path` must already have been through [`Self::join`].
    pub(super) fn read(&self, path: &Path) -> Result<Option<String>, NodeError> {
        let Some(text) = none_if_absent(path, text::read(path))? else { return Ok(None) };
        self.files_read.update(|files| files + 1);
        self.bytes_read.update(|bytes| bytes + text.len());
        if self.files_read.get() > FILES_MAX || self.bytes_read.get() > TOTAL_MIB_MAX << 20 {
            return Err(NodeError::TooManyFiles(Origin::File(path.to_owned())));
        }
        Ok(Some(text))
    }
}

/// Reads a file that does not count towards the survey's limits. Anything but a regular file is
/// refused, because opening a named pipe would block the survey.
pub(super) fn read_hint(path: &Path) -> Result<Option<String>, NodeError> {
    let reading = match path.metadata() {
        Ok(metadata) if metadata.is_file() => text::read(path),
        Ok(_) => Err(io::Error::other("it is not a regular file")),
        Err(error) => Err(error),
    };
    none_if_absent(path, reading)
}

/// Returns the sorted names in a directory. An absent directory counts as empty.
pub(super) fn list(directory: &Path) -> Result<Vec<String>, NodeError> {
    let mut names = none_if_absent(directory, read_names(directory))?.unwrap_or_default();
    names.sort();
    Ok(names)
}

/// Returns the names in each subdirectory of `parent` whose own name `is_wanted` accepts.
pub(super) fn list_subdirectories(
    parent: &Path,
    is_wanted: fn(&str) -> bool,
) -> Result<Vec<String>, NodeError> {
    let mut names = Vec::new();
    for subdirectory in list(parent)? {
        if is_wanted(&subdirectory) {
            names.extend(list(&parent.join(subdirectory))?);
        }
    }
    Ok(names)
}

fn read_names(directory: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in directory.read_dir()? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    Ok(names)
}

pub(super) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn none_if_absent<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>, NodeError> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(NodeError::Unreadable {
            path: path.to_owned(),
            kind: error.kind(),
            cause: text::plain(&error),
        }),
    }
}
