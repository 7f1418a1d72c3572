//! The certificates and tokens that probes present, and the CAs that they trust.
//!
//! [`CredentialFiles`] names the files. Reading them gives [`Contents`], which can be compared with
//! an earlier reading. Parsing those gives [`Credentials`], which connections use.

mod contents;
mod error;
mod files;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod kubeconfig;
mod parsed;
mod pem;
mod token;

pub(crate) use contents::Contents;
pub use error::CredentialError;
pub use files::CredentialFiles;
pub use kubeconfig::kubeconfig_server;
pub(crate) use parsed::{Credentials, Security};
pub(crate) use token::TokenUse;
