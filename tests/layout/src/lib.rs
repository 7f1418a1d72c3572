//! Finds files and folders of one crate that import each other in a circle.
//!
//! A file depends on the file that defines an item which it names, through any re-exports.
//! `mod x;` and `pub use` alone are not dependencies, and test and fuzzing code is left out. The
//! check reads only paths, so it does not see method calls.

mod circles;
mod modules;
mod resolver;
mod workspace;

pub use circles::{Circle, find_circles};
pub use workspace::{Package, normal_dependencies, packages};
