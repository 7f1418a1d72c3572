//! Why a server gave no list.

use hyper::StatusCode;

use super::dns::ResolveError;
use super::formats::FormatError;
use super::listing::LISTED_MAX;
use crate::probe::grpc::GrpcError;
use crate::transport::{Fault, TransportError};

/// In each message, "it" is the server that was asked.
#[derive(Debug, thiserror::Error)]
pub(super) enum ListError {
    #[error(transparent)]
    Transport(#[from] TransportError),
    #[error(transparent)]
    Grpc(#[from] GrpcError),
    #[error("it did not answer in time")]
    Timeout,
    #[error("{path} answered {status}")]
    Status { path: String, status: StatusCode },
    /// The source's first answer is not a list.
    #[error("{path}: {error}")]
    NotAList { path: String, error: FormatError },
    /// A watch that was working has sent something that is not a list.
    #[error("{collection}: {error}")]
    WatchFailed { collection: &'static str, error: FormatError },
    #[error("{collection} has no kubernetes")]
    NoKubernetesObject { collection: &'static str },
    #[error("it lists more than the limit of {LISTED_MAX} servers")]
    TooManyServers,
    #[error("{name}: {error}")]
    Unresolved { name: String, error: ResolveError },
    #[error("it is not ready for any source")]
    NoSource,
}

impl ListError {
    /// Whether the server does not offer this source to this identity, so that another source may
    /// work. Any other error means that the server cannot be asked just now.
    pub(super) fn is_denial(&self) -> bool {
        match self {
            Self::Transport(error) => error.fault() == Fault::Trust,
            Self::Grpc(error) => matches!(error, GrpcError::Denied { .. }),
            Self::Status { status, .. } => !matches!(status.as_u16(), 429 | 500..),
            Self::NotAList { .. } | Self::NoKubernetesObject { .. } => true,
            Self::Timeout
            | Self::WatchFailed { .. }
            | Self::TooManyServers
            | Self::Unresolved { .. }
            | Self::NoSource => false,
        }
    }
}
