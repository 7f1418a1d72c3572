//! Why an upgrade failed.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use hawser_net::text::{plain, printable};

use crate::failure::{Diagnostic, FailureKind};

/// An error in the exchange between the two processes. Each describes the other as "it".
#[derive(Debug, thiserror::Error)]
pub(crate) enum ChannelError {
    #[error("{}", plain(.0))]
    Io(#[from] io::Error),
    /// The other process sent `Failed` with this reason.
    #[error("{0}")]
    PeerFailed(String),
    #[error("it does not follow hawser's hand-over")]
    UnexpectedMessage,
    #[error("too many descriptors for one message")]
    TooManyDescriptors,
    #[error("there are too few descriptors for the connections")]
    OutOfDescriptors,
}

impl ChannelError {
    pub(super) fn io_kind(&self) -> Option<ErrorKind> {
        match self {
            Self::Io(error) => Some(error.kind()),
            _ => None,
        }
    }
}

/// The child's error. It ends the child, and the parent rolls back.
#[derive(Debug, thiserror::Error)]
#[error("cannot take over: {0}")]
pub(crate) struct TakeoverError(#[from] ChannelError);

impl Diagnostic for TakeoverError {
    fn kind(&self) -> FailureKind {
        FailureKind::Runtime
    }

    fn remedy(&self) -> Option<String> {
        None
    }
}

/// The parent's error. After any of these, the parent serves as it did before.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UpgradeError {
    #[error("hawser cannot find its own binary")]
    NoBinary,
    #[error("hawser is process 1, so its container would end with it")]
    ProcessOne,
    #[error("a worker did not pause in time")]
    WorkerStuck,
    #[error("cannot run {}: {}", binary.display(), plain(source))]
    Spawn { binary: PathBuf, source: io::Error },
    #[error("{} did not take over: it did not answer in time", binary.display())]
    ChildTimedOut { binary: PathBuf },
    #[error("{} did not take over: it ended ({exit_status})", binary.display())]
    ChildEnded { binary: PathBuf, exit_status: String },
    #[error("{} did not take over: {}", binary.display(), printable(&source.to_string()))]
    ChildFailed { binary: PathBuf, source: ChannelError },
}

impl Diagnostic for UpgradeError {
    fn kind(&self) -> FailureKind {
        FailureKind::Runtime
    }

    fn remedy(&self) -> Option<String> {
        match self {
            Self::NoBinary => Some("name the new one with --binary".to_owned()),
            Self::WorkerStuck => Some("see that hawser gets CPU time, and try again".to_owned()),
            Self::ProcessOne => Some("replace the container instead".to_owned()),
            _ => None,
        }
    }
}
