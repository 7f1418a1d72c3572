//! The last result of a test, in the form that `status` and `doctor` show.

use std::time::{Duration, Instant};

use super::check::CheckState;
use super::types::Test;

/// What one test last showed of a backend.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub test: Test,
    /// Whether the last result was a pass. It is `None` before the first result.
    pub passed: Option<bool>,
    /// Whether the last result was a rejection of credentials or of a certificate.
    pub is_rejected: bool,
    /// The latency of the last answer.
    pub latency: Option<Duration>,
    /// A description that follows the test's name, such as "passed in 0.4 ms".
    pub words: String,
}

impl Evidence {
    pub(super) fn new(now: Instant, test: Test, check: &CheckState) -> Self {
        Self {
            test,
            passed: if check.has_result() { Some(check.has_passed()) } else { None },
            is_rejected: check.is_rejected(),
            latency: check.latency.map(|latency| latency.last()),
            words: check.describe(now),
        }
    }
}
