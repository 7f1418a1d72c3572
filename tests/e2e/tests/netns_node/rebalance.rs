//! Timed orders and `--rebalance-over` on the services that `--node` works out.

use hawser_e2e::Ending;
use hawser_rig::{WAIT_TIMEOUT, run};

use crate::common::node::{K3S_AGENT, Node};

#[test]
#[ignore = "needs root, ip and nft"]
fn a_connection_returns_when_a_timed_order_expires() {
    let node = Node::new("k3s");
    node.configure("JOIN");
    node.enable("agent");
    node.write_files_of_earlier_run("127.0.0.1:6444");
    let hawser = node.start("--rebalance-over 1s");
    node.wait_for_routes(K3S_AGENT);
    for server in &node.servers {
        hawser.wait_for_state(server.address(6443), "ready", WAIT_TIMEOUT);
    }
    let preferred = node.session("127.0.0.1:6444").backend;

    let mut drain = node.host.command(hawser_rig::hawser_binary());
    run(drain.args(["drain", &preferred.to_string(), "--for", "5s"]));
    let mut session = node.session("127.0.0.1:6444");
    assert_ne!(session.backend, preferred);
    assert_eq!(session.ending_within(6 * WAIT_TIMEOUT), Some(Ending::Reset));
    assert_eq!(hawser.events_named("order_expired").len(), 1);
    assert_eq!(node.session("127.0.0.1:6444").backend, preferred);
}
