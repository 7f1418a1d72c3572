//! Text from outside: reading files, and making values safe to show in a message.

mod file;
mod message;
pub mod secret;

pub use file::{decode, decode_lossy, read, read_up_to};
pub use message::{count, plain, printable};
