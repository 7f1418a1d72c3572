//! Egress proxies. The types are defined in `hawser-net`, because the data plane needs them too.

pub use hawser_net::egress::{DialTarget, Egress, Handshake, Proxy, Refusal, Step};

/// The former name of [`DialTarget`].
#[deprecated(note = "renamed to `DialTarget`")]
pub type Way = DialTarget;
