//! The files that hold a service's credentials.

use std::path::PathBuf;

use super::contents::{Contents, Text};
use super::error::CredentialError;
use super::kubeconfig;

/// The paths of a service's credentials. A separate file overrides that part of the kubeconfig.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CredentialFiles {
    /// A kubeconfig, whose current context gives the CA and the identity.
    pub kubeconfig: Option<PathBuf>,
    /// The CA certificates to trust, in PEM form.
    pub ca: Option<PathBuf>,
    /// The client certificate, in PEM form.
    pub cert: Option<PathBuf>,
    /// The client certificate's private key, in PEM form.
    pub key: Option<PathBuf>,
    /// A bearer token, or a join token for the `supervisor` probe.
    pub token: Option<PathBuf>,
    /// Whether another program writes the files, so that at start they may be missing or half
    /// written.
    pub generated: bool,
}

impl CredentialFiles {
    /// Whether no credentials are configured.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The paths that are configured, without those that a kubeconfig refers to.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        let paths = [&self.kubeconfig, &self.ca, &self.cert, &self.key, &self.token];
        paths.into_iter().flatten().cloned().collect()
    }

    /// Reads every file. This blocks for as long as a file does not answer.
    pub(crate) fn read(&self) -> Result<Contents, CredentialError> {
        let mut contents = match &self.kubeconfig {
            Some(path) => kubeconfig::read(path)?,
            None => Contents::default(),
        };
        for (path, kind, text) in [
            (&self.ca, "CA", &mut contents.ca),
            (&self.cert, "certificate", &mut contents.cert),
            (&self.key, "key", &mut contents.key),
            (&self.token, "token", &mut contents.token),
        ] {
            let Some(path) = path else { continue };
            if self.generated {
                *text = Text::read_or_await(kind, path, &mut contents.awaited)?;
            } else {
                *text = Some(Text::read(kind, path)?);
            }
        }
        Ok(contents)
    }
}
