//! hawser shares each port on `127.0.0.1` and on `[::1]`, as the built-in balancer does.

use hawser_rig::{Driver, Hawser, Upgradable, WAIT_TIMEOUT, hawser_binary, run, wait_until};

use crate::common::node::{K3S_AGENT, Node};
use crate::private_files::command_on;

const IPV4: &str = "127.0.0.1:6444";
const IPV6: &str = "[::1]:6444";

/// The first process holds one loopback, as the first release did.
#[test]
#[ignore = "needs root, ip and nft"]
fn a_host_without_ipv6_is_served_and_an_upgrade_adds_the_second_loopback() {
    let node = Node::new("k3s");
    node.configure("JOIN");
    node.enable("agent");
    node.write_files_of_earlier_run(IPV4);
    run(node.host.command("ip").args(["address", "delete", "::1/128", "dev", "lo"]));
    let builder = Hawser::builder(Driver::Uring).launcher(command_on(&node, hawser_binary()));
    let hawser = Upgradable::start(builder, "node = true");
    wait_until("the IPv4 listeners alone", WAIT_TIMEOUT, || {
        node.listening_sockets() == [IPV4.parse().unwrap(); 2]
    });
    let mut session = node.session(IPV4);
    assert_eq!(hawser.events_named("node").len(), 0);

    run(node.host.command("ip").args(["address", "add", "::1/128", "dev", "lo"]));
    hawser.upgrade_to(hawser_binary());
    node.wait_for_routes(K3S_AGENT);
    assert_eq!(node.session(IPV6).backend.port(), 6443);
    session.assert_works();
}
