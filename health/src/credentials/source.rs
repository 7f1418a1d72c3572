//! Loads a service's credentials, and decides what a later reading of their files means.
//!
//! Everything here blocks for as long as a file does not answer. That includes parsing, which may
//! read the system's root certificates.

use std::sync::Arc;

use super::cluster_ca::ClusterCa;
use super::contents::Contents;
use super::error::CredentialError;
use super::files::CredentialFiles;
use super::parsed::{Credentials, Security};
use super::token::TokenUse;

/// Where a service's credentials come from, and how they are used.
#[derive(Clone)]
pub(crate) struct CredentialSource {
    pub(crate) files: CredentialFiles,
    pub(crate) token_use: TokenUse,
    pub(crate) security: Security,
}

/// Whether the files hold the credentials that are in use. Each message names a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FileCondition {
    Usable,
    /// They may only be half written, and complete credentials from before are still in use.
    Renewing,
    /// They may only be half written, and no complete credentials are in use.
    Changing,
    Missing(String),
    Unusable(String),
}

/// The reading that the credentials in use were parsed from.
#[derive(Clone)]
pub(crate) struct Accepted {
    contents: Arc<Contents>,
    pub(crate) ca: ClusterCa,
    pub(crate) condition: FileCondition,
}

pub(crate) struct LoadedCredentials {
    pub(crate) credentials: Credentials,
    pub(crate) accepted: Accepted,
}

/// What a later reading showed.
pub(crate) enum Reading {
    Unchanged,
    New(Box<LoadedCredentials>),
    /// A file has gone since the accepted reading. This holds the message that names it.
    Missing(String),
    Unusable(CredentialError),
}

impl Accepted {
    /// A message about a file that the credentials lack.
    pub(crate) fn awaited(&self) -> Option<&str> {
        self.contents.awaited.as_deref()
    }
}

impl CredentialSource {
    /// Generated files that are unusable are no error: the service starts without them.
    pub(crate) fn load(&self) -> Result<LoadedCredentials, CredentialError> {
        let (result, ca) = match self.files.read() {
            Ok(contents) => {
                let ca = ClusterCa::of(&self.files, &contents, self.token_use);
                (self.parse(contents, ca.clone()), ca)
            }
            Err(error) => (Err(error), ClusterCa::Unknown),
        };
        match result {
            Err(error) if self.files.generated => self.without_credentials(&error, ca),
            result => result,
        }
    }

    /// Incomplete files do not replace complete credentials, unless the node has left its cluster.
    pub(crate) fn read_again(&self, accepted: &Accepted) -> Reading {
        let contents = match self.files.read() {
            Ok(contents) => contents,
            Err(error) => return Reading::Unusable(error),
        };
        if contents == *accepted.contents {
            return Reading::Unchanged;
        }
        let ca = ClusterCa::of(&self.files, &contents, self.token_use);
        let has_left_cluster = self.files.generated && !ca.continues(&accepted.ca);
        if let Some(missing) = &contents.awaited
            && accepted.awaited().is_none()
            && !has_left_cluster
        {
            return Reading::Missing(missing.clone());
        }
        let result = match self.parse(contents, ca.clone()) {
            Err(error) if has_left_cluster => self.without_credentials(&error, ca),
            result => result,
        };
        match result {
            Ok(loaded) => Reading::New(Box::new(loaded)),
            Err(error) => Reading::Unusable(error),
        }
    }

    fn parse(
        &self,
        contents: Contents,
        ca: ClusterCa,
    ) -> Result<LoadedCredentials, CredentialError> {
        let credentials = Credentials::parse(&contents, self.token_use, self.security)?;
        let condition = match &contents.awaited {
            Some(missing) => FileCondition::Missing(missing.clone()),
            None => FileCondition::Usable,
        };
        let accepted = Accepted { contents: Arc::new(contents), ca, condition };
        Ok(LoadedCredentials { credentials, accepted })
    }

    fn without_credentials(
        &self,
        error: &CredentialError,
        ca: ClusterCa,
    ) -> Result<LoadedCredentials, CredentialError> {
        let mut loaded = self.parse(Contents::awaiting(error), ca)?;
        loaded.accepted.condition = FileCondition::Changing;
        Ok(loaded)
    }
}
