//! Which backends a service prefers among equally healthy ones. Nothing here does I/O.

mod listing;
mod rank;

pub(super) use listing::{Preference, preferences};
pub(super) use rank::{Candidate, PriorHealth, ranks};
