//! What the targets in `fuzz/` call.

use crate::admin::protocol::Request;
pub use crate::config::fuzzing::config;
use crate::daemon::{fuzz_census, fuzz_web, fuzz_wire};
pub use crate::node::fuzzing::node;

/// What comes from other processes and the kernel.
pub fn sockets(bytes: &[u8]) {
    if let Ok(request) = serde_json::from_slice::<Request>(bytes) {
        serde_json::from_value::<Request>(serde_json::json!(request)).unwrap();
    }
    fuzz_census(bytes);
    fuzz_web(bytes);
    fuzz_wire(bytes);
}
