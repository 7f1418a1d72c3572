//! A parsed line of hawser's JSON log.

use std::fmt;
use std::net::SocketAddr;
use std::time::Instant;

use serde_json::Value;

/// One line of the log. A line that is not JSON has no fields.
#[derive(Clone)]
pub struct Event {
    /// When the test read the line.
    pub at: Instant,
    pub line: String,
    pub fields: Value,
}

impl Event {
    pub fn is(&self, event: &str) -> bool {
        self.text("event") == event
    }

    /// Returns whether this is the event named `event` and concerns `backend`.
    pub fn is_about(&self, event: &str, backend: SocketAddr) -> bool {
        self.is(event) && self.text("backend") == backend.to_string()
    }

    /// Returns a string field, or an empty string if the field is absent.
    pub fn text(&self, field: &str) -> &str {
        self.fields[field].as_str().unwrap_or_default()
    }

    #[track_caller]
    pub fn number(&self, field: &str) -> u64 {
        self.fields[field].as_u64().unwrap_or_else(|| panic!("no number {field} in {self:?}"))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.line)
    }
}
