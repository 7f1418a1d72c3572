//! The control socket.

pub(crate) mod client;
pub(crate) mod place;
pub(crate) mod protocol;
