//! The metrics as Prometheus sees them.

use std::fs::{self, File};

use hawser_rig::{PATIENCE, command, wait_for, wait_until};

use crate::common::node::{K3S_AGENT, Node, RKE2_AGENT, Route};
use crate::common::work_dir::{assert_says, finish, get, manual, metric_names, sum};

fn check_an_agent(program: &'static str, routes: &[Route]) {
    let node = Node::new(program);
    node.configure("JOIN");
    node.enable("agent");
    node.has_run(routes[0].0);
    let hawser = node.start("--metrics 127.0.0.1:0");
    wait_until("the ports", PATIENCE, || hawser.addresses().len() == routes.len());
    let upstream = |series: &str| format!("{program}_loadbalancer_{series}");
    let metrics = wait_for("one active and one healthy server on each port", PATIENCE, || {
        let _session = node.session(routes[0].0);
        let metrics = node.host.enter(|| get(&hawser, "/metrics").1);
        let health = sum(&metrics, &upstream("server_health{name="));
        let connections = sum(&metrics, &upstream("server_connections{name="));
        (health == Some(((7 + 5) * routes.len()) as f64) && connections >= Some(1.0))
            .then_some(metrics)
    });
    assert!(sum(&metrics, &upstream("dial_duration_seconds_count{name=")) >= Some(1.0));
    assert_says(&metrics, &[&format!("name=\"{program}-agent-load-balancer\"")]);

    fs::write(node.path("metrics"), &metrics).unwrap();
    let mut promtool = command("promtool");
    promtool.args(["check", "metrics"]).stdin(File::open(node.path("metrics")).unwrap());
    finish(promtool).success();
    assert_says(
        &manual("operations.md").replace("rke2_", &format!("{program}_")),
        &metric_names(&metrics),
    );
}

#[test]
#[ignore = "needs root and promtool"]
fn an_rke2_agents_metrics_pass_promtool_and_include_upstreams() {
    check_an_agent("rke2", RKE2_AGENT);
}

#[test]
#[ignore = "needs root and promtool"]
fn a_k3s_agents_metrics_pass_promtool_and_include_upstreams() {
    check_an_agent("k3s", K3S_AGENT);
}
