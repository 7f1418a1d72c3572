//! Operating hawser where that takes a host of its own, another user or promtool.

#[expect(dead_code, reason = "shared with another test binary")]
#[path = "../netns_node/cluster.rs"]
mod cluster;
mod control;
mod forgotten_peers;
mod metrics;
#[expect(dead_code, reason = "shared with another test binary")]
#[path = "../netns_node/node.rs"]
mod node;
#[expect(dead_code, reason = "shared with another test binary")]
#[path = "../operate/site.rs"]
mod site;
