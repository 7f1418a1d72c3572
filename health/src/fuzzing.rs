//! What the targets in `fuzz/` call. Each gives the same bytes to a group of parsers.

pub use crate::credentials::fuzzing::credentials;
pub use crate::discovery::fuzzing::discovery;
use crate::egress::{Egress, Handshake, Step};
use crate::{Address, Target};

/// Four lines: `HTTPS_PROXY`, `NO_PROXY`, a backend, and all that the proxy answers.
pub fn egress(bytes: &[u8]) {
    let mut parts = bytes.splitn(4, |&byte| byte == b'\n');
    let [url, no_proxy, backend] =
        [(); 3].map(|()| String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned());
    let variable = |name: &str| Some(if name == "HTTPS_PROXY" { &url } else { &no_proxy }.clone());
    let (Ok(Some(egress)), Ok(target)) = (Egress::from_variables(variable), backend.parse()) else {
        return;
    };
    assert!(!egress.proxy().to_string().contains('@'), "a login shows");
    egress.applies_to(&target);
    let backend = match target {
        Target::Address(address) => Address::Ip(address),
        Target::Name(_, port) => Address::Name("api", port),
    };
    let reply = parts.next().unwrap_or_default();
    let tunnel_begins_at = [1, 2, 7, 512].map(|size| {
        let (mut handshake, _) = Handshake::begin(egress.shared_proxy(), backend);
        let mut fed = 0;
        for chunk in reply.chunks(size) {
            fed += chunk.len();
            if let Step::Open { surplus } = handshake.feed(chunk).ok()? {
                assert!(surplus < chunk.len(), "the relay would send bytes that it does not have");
                return Some(fed - surplus);
            }
        }
        None
    });
    let mut places = tunnel_begins_at.into_iter().flatten();
    let first = places.next();
    assert!(places.all(|place| Some(place) == first), "the split moves the backend's first byte");
}
