//! Which backends exist.

mod address;
mod catalog;
pub(crate) mod dns;
mod target;

pub use address::Address;
pub(crate) use catalog::Catalog;
pub use catalog::affinity;
pub use target::{Target, reaches};
