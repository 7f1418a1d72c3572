//! The timed orders of `drain --for` and `evict --for`: when they end, and their file.
//!
//! The service's monitor applies them. It also holds the lasting orders, which need neither a clock
//! nor a file.

mod book;
mod file;
mod timed_order;

pub(crate) use book::OrderBook;
pub(super) use file::{OrderFile, Saved};
pub(crate) use timed_order::TimedOrder;
