//! The certificates and tokens that probes present, and the CAs that they trust.
//!
//! [`CredentialFiles`] names the files. Reading them gives `Contents`, which can be compared with
//! an earlier reading. Parsing those gives [`Credentials`], which connections use.

mod cluster_ca;
mod contents;
mod error;
mod files;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod kubeconfig;
mod parsed;
mod pem;
mod source;
mod token;

pub(crate) use cluster_ca::ClusterCa;
pub use error::CredentialError;
pub use files::CredentialFiles;
pub use kubeconfig::kubeconfig_server;
pub(crate) use parsed::{Credentials, Security};
pub(crate) use source::{Accepted, CredentialSource, FileCondition, LoadedCredentials, Reading};
pub(crate) use token::TokenUse;
