//! The text of credential files, before it is parsed.

use std::io;
use std::path::Path;

use super::error::{CredentialError, Defect};
use crate::text::{self, secret};

/// This is enough for a kubeconfig with thousands of contexts, each with its certificates inline.
const FILE_MIB_MAX: usize = 16;

/// One reading of the files. Comparing two readings shows whether the files have changed.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Contents {
    pub(super) ca: Option<Text>,
    pub(super) cert: Option<Text>,
    pub(super) key: Option<Text>,
    pub(super) token: Option<Text>,
    pub(super) server_name: Option<String>,
    /// A message about a file that is expected to appear, as a kubelet's certificate does after
    /// the node has joined.
    pub(crate) awaited: Option<String>,
}

impl Contents {
    /// Stands in for generated files that cannot be used yet.
    pub(crate) fn awaiting(error: &CredentialError) -> Self {
        Self { awaited: Some(error.to_string()), ..Self::default() }
    }
}

/// The text of one file, or of one value in a kubeconfig.
#[derive(PartialEq, Eq)]
pub(super) struct Text {
    /// Where the text is from, as messages name it.
    pub(super) origin: String,
    pub(super) text: String,
}

impl Text {
    /// Reads a file that must exist. `kind` is what messages call it, such as "CA".
    pub(super) fn read(kind: &'static str, path: &Path) -> Result<Self, CredentialError> {
        Self::read_file(kind, path).map_err(|error| CredentialError::unreadable(kind, path, &error))
    }

    /// Reads a file that may appear later. If it is missing, this returns `None` and says so in
    /// `awaited`, unless that already names another file.
    pub(super) fn read_or_await(
        kind: &'static str,
        path: &Path,
        awaited: &mut Option<String>,
    ) -> Result<Option<Self>, CredentialError> {
        match Self::read_file(kind, path) {
            Ok(text) => Ok(Some(text)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                if awaited.is_none() {
                    let path = secret::shown(path);
                    *awaited = Some(format!("the {kind} file {path} does not exist yet"));
                }
                Ok(None)
            }
            Err(error) => Err(CredentialError::unreadable(kind, path, &error)),
        }
    }

    fn read_file(kind: &str, path: &Path) -> io::Result<Self> {
        let text = text::read_up_to(path, FILE_MIB_MAX)?;
        Ok(Self { origin: format!("the {kind} file {}", path.display()), text })
    }

    pub(super) fn invalid(&self, defect: Defect) -> CredentialError {
        CredentialError::invalid(self.origin.clone(), defect)
    }
}
