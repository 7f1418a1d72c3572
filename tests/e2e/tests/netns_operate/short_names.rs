//! `api`, `supervisor` and `etcd` stand for the long names of a node's services.

use hawser_rig::{WAIT_TIMEOUT, hawser_binary, run};
use serde_json::Value;

use crate::common::command::assert_says;
use crate::common::node::{Node, RKE2_AGENT};

#[test]
#[ignore = "needs root, ip and nft"]
fn the_commands_accept_and_print_them_and_json_keeps_the_long_names() {
    let node = Node::new("rke2");
    node.configure("JOIN");
    node.enable("agent");
    node.write_files_of_earlier_run("127.0.0.1:6443");
    let hawser = node.start("--log-level info,hawser::port=debug");
    node.wait_for_routes(RKE2_AGENT);
    let _session = node.session("127.0.0.1:6443");
    let output = |line: &str| run(node.host.command(hawser_binary()).args(line.split(' ')));

    let backend = node.servers[0].address(9345);
    let reply = output(&format!("drain {} --service supervisor --force", backend.ip()));
    assert!(reply.starts_with(&format!("supervisor: {backend} is drained")), "{reply}");
    assert_eq!(reply.lines().count(), 1);
    output(&format!("enable {backend} --service rke2-agent-load-balancer"));

    assert_says(&output("status"), &["\napi on 127.0.0.1:6443", "\nsupervisor on 127.0.0.1:6444"]);
    assert_says(&output("events"), &[&format!("  supervisor: {backend} is enabled")]);
    assert_says(&output("connections"), &["\napi "]);
    let status: Value = serde_json::from_str(&output("status --json")).unwrap();
    let services = status["services"].as_array().unwrap();
    let api = services.iter().find(|service| service["short_name"] == "api").unwrap();
    assert_eq!(api["name"], "rke2-api-server-agent-load-balancer");
    assert_says(&output("events --json"), &["\"rke2-agent-load-balancer\""]);
    hawser.wait_for_event("a debug line", WAIT_TIMEOUT, |event| event.is("port_decision"));
}
