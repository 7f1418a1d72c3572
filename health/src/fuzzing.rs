//! The entry points of the fuzz targets. Each gives the same bytes to a group of parsers.

pub use crate::credentials::fuzzing::credentials;
pub use crate::discovery::fuzzing::discovery;
use crate::egress::{Egress, Handshake, Step};
use crate::{Address, Target};

/// The input has four lines: `HTTPS_PROXY`, `NO_PROXY`, a backend, and all that the proxy answers.
pub fn egress(bytes: &[u8]) {
    let mut parts = bytes.splitn(4, |&byte| byte == b'\n');
    let mut next_line = || String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
    let url = next_line();
    let no_proxy = next_line();
    let backend = next_line();
    let reply = parts.next().unwrap_or_default();

    let variable = |name: &str| match name {
        "HTTPS_PROXY" => Some(url.clone()),
        _ => Some(no_proxy.clone()),
    };
    let Ok(Some(egress)) = Egress::from_variables(variable) else { return };
    let Ok(target) = backend.parse() else { return };
    assert!(!egress.proxy().to_string().contains('@'), "a login shows");
    egress.applies_to(&target);
    let backend = match target {
        Target::Address(address) => Address::Ip(address),
        Target::Name(_, port) => Address::Name("api", port),
    };
    let mut starts =
        [1, 2, 7, 512].into_iter().filter_map(|size| tunnel_start(&egress, backend, reply, size));
    let first = starts.next();
    assert!(starts.all(|start| Some(start) == first), "the split moves the backend's first byte");
}

/// Feeds `reply` to a handshake in chunks, and returns the offset of the backend's first byte.
fn tunnel_start(
    egress: &Egress,
    backend: Address,
    reply: &[u8],
    chunk_size: usize,
) -> Option<usize> {
    let (mut handshake, _) = Handshake::begin(egress.shared_proxy(), backend);
    let mut fed = 0;
    for chunk in reply.chunks(chunk_size) {
        fed += chunk.len();
        if let Step::Open { surplus } = handshake.feed(chunk).ok()? {
            assert!(surplus < chunk.len(), "the relay would send bytes that it does not have");
            return Some(fed - surplus);
        }
    }
    None
}
