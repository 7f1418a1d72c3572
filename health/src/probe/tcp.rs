//! The `tcp` probe. It detects the loss of a host or a listener, but not a frozen process.
//!
//! It holds no connection, because one would occupy a server that serves one at a time.

use std::time::Instant;

use super::outcome::Answer;
use crate::judge::Outcome;
use crate::transport::Endpoint;

pub(super) async fn connect(endpoint: &Endpoint) -> Answer {
    let began = Instant::now();
    match endpoint.check_listener().await {
        Ok(()) => Answer::new(Outcome::Passed, Some(began.elapsed())),
        Err(error) => Answer::from_error(&error),
    }
}
