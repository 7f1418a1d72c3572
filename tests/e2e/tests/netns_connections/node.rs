//! The settings of connections, with `--node`.

use std::fs;

use hawser_e2e::{Ending, Link};
use hawser_rig::{Driver, Hawser, WAIT_TIMEOUT, run, wait_for};
use tempfile::NamedTempFile;

use crate::common::node::{K3S_AGENT, Node};

#[test]
#[ignore = "needs root, ip and nft"]
fn they_apply_to_the_nodes_own_services() {
    let node = Node::new("k3s");
    node.configure("JOIN");
    node.enable("agent");
    node.write_files_of_earlier_run("127.0.0.1:6444");
    run(node.host.command("ip").args(["address", "add", "10.77.0.200/24", "dev", "eth0"]));
    let log = NamedTempFile::new().unwrap();
    let variables = [
        ("HAWSER_SOURCE", "10.77.0.200"),
        ("HAWSER_IDLE_TIMEOUT", "2s"),
        ("HAWSER_ACCESS_LOG", "on"),
    ];
    let mut launcher = node.launcher(&node.host, &[]);
    launcher.envs(variables).stdout(log.reopen().unwrap());
    let builder = Hawser::builder(Driver::Uring).launcher(launcher);
    let _hawser = builder.args(["--state-dir", "/var/lib/hawser", "--node"]).spawn();
    node.wait_for_routes(K3S_AGENT);

    let mut link = node.host.enter(|| Link::open("127.0.0.1:6444".parse().unwrap()));

    assert_eq!(link.server.stream.peer_addr().unwrap().ip().to_string(), "10.77.0.200");
    assert_eq!(link.client.read_to_end(), Ending::Reset);
    wait_for("the line", WAIT_TIMEOUT, || {
        fs::read_to_string(&log).unwrap().find(r#""ended":"idle""#)
    });
}
