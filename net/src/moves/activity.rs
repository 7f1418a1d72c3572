//! Whether a connection has a request outstanding, as far as the timing of its bytes shows.

use std::time::Duration;

/// A connection is quiet if the server has answered last, and nothing has followed for this long.
const QUIET_AFTER_ANSWER: Duration = Duration::from_millis(250);
/// The client's last bytes may need no answer, as with an HTTP/2 window update.
const QUIET_AFTER_REQUEST: Duration = Duration::from_secs(5);

/// What a connection has carried lately.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activity {
    /// The time since the last byte in either direction.
    pub idle_for: Duration,
    /// Whether that byte was the server's.
    pub is_answered: bool,
    /// Whether bytes are waiting to be read, sent or acknowledged.
    pub has_queued_bytes: bool,
}

impl Activity {
    /// Whether no request seems to be outstanding.
    pub fn is_quiet(self) -> bool {
        let needed = if self.is_answered { QUIET_AFTER_ANSWER } else { QUIET_AFTER_REQUEST };
        !self.has_queued_bytes && self.idle_for >= needed
    }
}
