//! Text from outside: files as people save them, and what servers say on its way to a log.

pub mod yaml;

#[cfg(fuzzing)]
pub(crate) use hawser_net::text::decode;
pub(crate) use hawser_net::text::read_up_to;
pub use hawser_net::text::{count, plain, printable, read, secret};
