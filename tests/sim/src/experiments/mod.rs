//! The long runs. Tests run them small, and the `hawser-sim` binary at full size.

pub mod chaos;
pub mod fleet;
pub mod link;
pub mod pairs;
pub mod rebalance;
