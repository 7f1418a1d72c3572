//! Which backends exist.

mod catalog;
pub(crate) mod dns;
mod target;

pub(crate) use catalog::Catalog;
pub use catalog::affinity;
pub use target::{Target, reaches};
