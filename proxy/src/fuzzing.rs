//! What the targets in `tests/fuzz/` call.

use crate::admin::fuzz_http_server;
use crate::admin::protocol::Request;
pub use crate::config::fuzzing::config;
use crate::listener::socket_table::fuzz_socket_table;
pub use crate::node::fuzzing::node;
use crate::upgrade::fuzz_channel;

/// Feeds the parsers of what comes from other processes and from the kernel.
pub fn sockets(bytes: &[u8]) {
    if let Ok(request) = serde_json::from_slice::<Request>(bytes) {
        serde_json::from_value::<Request>(serde_json::json!(request)).unwrap();
    }
    fuzz_socket_table(bytes);
    fuzz_http_server(bytes);
    fuzz_channel(bytes);
}
