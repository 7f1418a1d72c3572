//! Egress proxies: which backends are reached through one, and how a tunnel is opened.

mod handshake;
mod proxy;
mod variables;

pub use handshake::{Handshake, Refusal, Step};
pub use proxy::{DialTarget, Proxy};
pub use variables::Egress;
