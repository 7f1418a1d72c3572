//! What the health checks and the data plane both need: addresses, dialling, egress proxies, the
//! policy for planned moves, and bounded handling of text from outside.
//!
//! This crate is an internal part of the `hawser` program and is versioned with it.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod address;
pub mod dial;
pub mod egress;
mod eligibility;
pub mod moves;
mod target;
pub mod text;

pub use address::Address;
pub use eligibility::Eligibility;
pub use target::{Target, reaches};
