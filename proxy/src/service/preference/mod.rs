//! Which backends a service prefers among equally healthy ones. Nothing here does I/O.

mod distance;
mod listing;
mod rank;

pub(crate) use distance::Distance;
pub(super) use distance::Distances;
pub(super) use listing::{Preference, preferences};
pub(super) use rank::{Candidate, PriorHealth, ranks};
