//! Why credentials cannot be used, and what to do about it.

use std::path::Path;
use std::{fmt, io};

use crate::text::yaml::YamlError;
use crate::text::{plain, secret};

/// Why credentials cannot be used. It never holds a file's contents.
///
/// `Display` gives one sentence: the [problem](Self::problem), then the [remedy](Self::remedy).
#[derive(Debug)]
pub struct CredentialError(Cause);

#[derive(Debug)]
enum Cause {
    Unreadable { kind: &'static str, path: String, reason: String },
    Invalid { origin: String, defect: Defect },
}

/// What is wrong with a file that could be read. Each message continues a sentence whose subject
/// is the file.
#[derive(Debug, thiserror::Error)]
pub(super) enum Defect {
    #[error("is not a kubeconfig: {0}")]
    NotKubeconfig(YamlError),
    #[error("has no current-context")]
    NoCurrentContext,
    #[error("has no {kind} named \"{name}\"")]
    NoSuchEntry { kind: &'static str, name: String },
    #[error("has a {key}-data that is not PEM in base64")]
    NotBase64 { key: &'static str },
    #[error("skips TLS verification, which hawser never does")]
    SkipsVerification,
    #[error("gets its credentials from a plugin, which hawser does not run")]
    NeedsPlugin,
    #[error("holds no valid certificate")]
    NoCertificate,
    #[error("holds a certificate that cannot be parsed")]
    MalformedCertificate,
    #[error("holds no certificate that can be parsed")]
    NoUsableCa,
    #[error("holds no usable key")]
    NoKey,
    #[error("holds a key for {0}, which hawser cannot sign with")]
    UnsupportedKey(&'static str),
    #[error("is half of a pair")]
    HalfOfPair,
    #[error("does not belong to {certificate_origin}")]
    KeyMismatch { certificate_origin: String },
    #[error("does not hold one token")]
    NotOneToken,
    #[error("is longer than the limit of 64 KiB for a token")]
    TokenTooLong,
    #[error("holds a malformed K10 token")]
    MalformedJoinToken,
    #[error("holds characters that no token has")]
    InvalidTokenCharacters,
    #[error("does not say whom to trust")]
    TokenWithoutCa,
}

impl Defect {
    fn remedy(&self) -> &'static str {
        match self {
            Self::NotKubeconfig(_) => "correct it",
            Self::NoCurrentContext => "choose one with `kubectl config use-context`",
            Self::NoSuchEntry { .. } => "add it or choose another context",
            Self::NotBase64 { .. } => "encode it again",
            Self::SkipsVerification => "set certificate-authority instead",
            Self::NeedsPlugin => "use one with a client certificate or a token",
            Self::NoCertificate => "give one in PEM form (BEGIN CERTIFICATE)",
            Self::MalformedCertificate | Self::InvalidTokenCharacters => "copy it again",
            Self::NoUsableCa => "give the cluster's CA in PEM form",
            Self::NoKey => "give an unencrypted RSA, ECDSA or Ed25519 key in PEM form",
            Self::UnsupportedKey(_) => {
                "issue the certificate with a P-256, P-384, Ed25519 or RSA key"
            }
            Self::HalfOfPair => "give both a certificate and its key",
            Self::KeyMismatch { .. } => "give a matching pair",
            Self::NotOneToken => "put the token alone on one line",
            Self::TokenTooLong => "check that it is the right one",
            Self::MalformedJoinToken => "copy it again from the server's node-token file",
            Self::TokenWithoutCa => "add --ca, or use the full K10 token",
        }
    }
}

impl CredentialError {
    pub(super) fn unreadable(kind: &'static str, path: &Path, error: &io::Error) -> Self {
        Self(Cause::Unreadable { kind, path: secret::shown(path), reason: plain(error) })
    }

    pub(super) fn invalid(origin: String, defect: Defect) -> Self {
        Self(Cause::Invalid { origin, defect })
    }

    /// Names the file and says what is wrong with it, without the remedy.
    pub fn problem(&self) -> String {
        match &self.0 {
            Cause::Unreadable { kind, path, reason } => {
                format!("cannot read the {kind} file {path}: {reason}")
            }
            Cause::Invalid { origin, defect } => format!("{origin} {defect}"),
        }
    }

    /// What the operator should do, in the imperative. Returns `None` if there is no advice.
    pub fn remedy(&self) -> Option<String> {
        let remedy = match &self.0 {
            Cause::Unreadable { .. } => "check the path and its permissions",
            Cause::Invalid { defect, .. } => defect.remedy(),
        };
        Some(remedy.to_owned())
    }
}

impl fmt::Display for CredentialError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem())?;
        if let Some(remedy) = self.remedy() {
            write!(f, "; {remedy}")?;
        }
        Ok(())
    }
}

impl std::error::Error for CredentialError {}
