//! What a monitor reports to an operator.

use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use crate::judge::{Evidence, Standing};

/// How an operator has taken a backend out of service. It is independent of the backend's health.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AdminState {
    /// The backend gets no new connections.
    Drained,
    /// The backend gets no new connections, and those that it had were reset.
    Evicted,
}

/// The health of one service at one moment.
pub struct MonitorStatus {
    /// The backends, best first.
    pub backends: Vec<BackendHealth>,
    /// The time since a server last gave or confirmed the list of servers.
    pub list_age: Option<Duration>,
    /// When the client certificate expires.
    pub certificate_expiry: Option<SystemTime>,
    /// How many seconds this host's clock is ahead of the last server that gave its time.
    pub clock_ahead: Option<i64>,
    /// The names that have not resolved yet.
    pub unresolved: Vec<String>,
    /// A message about a credential file that is missing or unusable.
    pub awaited: Option<String>,
}

/// The health of one backend.
pub struct BackendHealth {
    /// The backend's state, and how it may be used.
    pub standing: Standing,
    /// Why it is in that state.
    pub reason: String,
    /// When it entered that state.
    pub since: Instant,
    /// The last result of each test.
    pub evidence: Vec<Evidence>,
    /// Why it is known: `configured`, `discovered`, `remembered`, `built-in`, `fallback` or
    /// `removed`.
    pub source: &'static str,
    /// Its admin state, if an operator has set one. The field keeps its released name.
    pub word: Option<AdminState>,
}
