//! The bodies of HTTP replies, and the limits on their size.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{HeaderMap, StatusCode};

use super::error::TransportError;

pub(super) const PROBE_READ_BYTES_MAX: usize = 256 * 1024;
/// This is small because every backend can have a dozen probes in flight.
const PROBE_KEPT_BYTES_MAX: usize = 32 * 1024;
const DOCUMENT_BYTES_MAX: usize = 1 << 20;

/// How much of a body is read, and what happens to a longer one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BodyLimit {
    /// Only the start is kept. A longer body is cut off, and its connection is not used again.
    Probe,
    /// The body is needed whole, as a list of servers or a CA bundle is. A longer one is an error.
    Document,
}

impl BodyLimit {
    pub(super) fn read_max(self) -> usize {
        match self {
            Self::Probe => PROBE_READ_BYTES_MAX,
            Self::Document => DOCUMENT_BYTES_MAX,
        }
    }

    pub(super) fn kept_max(self) -> usize {
        match self {
            Self::Probe => PROBE_KEPT_BYTES_MAX,
            Self::Document => DOCUMENT_BYTES_MAX,
        }
    }
}

pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    /// The headers, followed by the trailers.
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
    /// The time from sending the request to the end of the body.
    pub(crate) latency: Duration,
}

/// The lines of a body that may never end. Each line is limited as a document is.
pub(crate) struct Lines {
    frames: Incoming,
    unread: Vec<u8>,
}

impl Lines {
    pub(super) fn new(frames: Incoming) -> Self {
        Self { frames, unread: Vec::new() }
    }

    /// Returns `None` at the end of the body.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<u8>>, TransportError> {
        let mut searched = 0;
        loop {
            let offset = self.unread[searched..].iter().position(|&byte| byte == b'\n');
            if let Some(end) = offset.map(|offset| searched + offset)
                && end <= DOCUMENT_BYTES_MAX
            {
                return Ok(Some(self.unread.drain(..=end).collect()));
            }
            if self.unread.len() > DOCUMENT_BYTES_MAX {
                return Err(document_too_long());
            }
            searched = self.unread.len();
            let Some(frame) = self.frames.frame().await else { return Ok(None) };
            let frame = frame.map_err(|error| TransportError::from_root_cause(&error))?;
            self.unread.extend(frame.into_data().unwrap_or_default());
        }
    }
}

pub(super) fn document_too_long() -> TransportError {
    TransportError::BodyTooLong { limit_mib: DOCUMENT_BYTES_MAX >> 20 }
}
