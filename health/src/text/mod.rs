//! Text from outside: reading files and YAML, and making values safe to show in a message.

pub mod yaml;

#[cfg(fuzzing)]
pub(crate) use hawser_net::text::decode;
pub(crate) use hawser_net::text::read_up_to;
pub use hawser_net::text::{count, plain, printable, read, secret};
