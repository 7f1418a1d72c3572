//! Finds files and folders of one crate that import each other in a cycle.
//!
//! A file depends on the file that defines an item which it names, through any re-exports.
//! `mod x;` and `pub use` alone are not dependencies, and test and fuzzing code is left out. The
//! check reads only paths, so it does not see method calls.

mod cycles;
mod modules;
mod resolver;
mod workspace;

pub use cycles::{Cycle, find_cycles};
pub use workspace::{Package, normal_dependencies, packages};
