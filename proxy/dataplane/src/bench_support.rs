//! The internals that the criterion benchmarks in `bench/benches` time. No other code should use
//! them, and they may change in any release.

pub use crate::choice::{RouteIndex, Selection, next_route};
pub use crate::table::{List, Slot, Table};
