//! The metrics as Prometheus sees them.

use std::fs::{self, File};

use hawser_rig::{WAIT_TIMEOUT, command, wait_for, wait_until};

use crate::common::command::{assert_says, run_to_exit};
use crate::common::docs::docs_page;
use crate::common::metrics::{http_get, metric_names, sum_series};
use crate::common::node::{K3S_AGENT, Node, RKE2_AGENT, Route};

/// Values of the built-in balancer's `server_health` series.
const HEALTH_ACTIVE: usize = 7;
const HEALTH_HEALTHY: usize = 5;

fn check_an_agent(program: &'static str, routes: &[Route]) {
    let node = Node::new(program);
    node.configure("JOIN");
    node.enable("agent");
    node.write_files_of_earlier_run(routes[0].0);
    let hawser = node.start("--metrics 127.0.0.1:0");
    wait_until("the ports", WAIT_TIMEOUT, || hawser.addresses().len() == 2 * routes.len());
    let builtin_series = |series: &str| format!("{program}_loadbalancer_{series}");
    let metrics = wait_for("one active and one healthy server on each port", WAIT_TIMEOUT, || {
        let _session = node.session(routes[0].0);
        let metrics = node.host.enter(|| http_get(&hawser, "/metrics").1);
        let health = sum_series(&metrics, &builtin_series("server_health{name="));
        let connections = sum_series(&metrics, &builtin_series("server_connections{name="));
        let expected_health = ((HEALTH_ACTIVE + HEALTH_HEALTHY) * routes.len()) as f64;
        let is_settled = health == Some(expected_health) && connections >= Some(1.0);
        is_settled.then_some(metrics)
    });
    assert!(
        sum_series(&metrics, &builtin_series("dial_duration_seconds_count{name=")) >= Some(1.0)
    );
    assert_says(&metrics, &[&format!("name=\"{program}-agent-load-balancer\"")]);

    fs::write(node.path("metrics"), &metrics).unwrap();
    let mut promtool = command("promtool");
    promtool.args(["check", "metrics"]).stdin(File::open(node.path("metrics")).unwrap());
    run_to_exit(promtool).success();
    assert_says(
        &docs_page("operations.md").replace("rke2_", &format!("{program}_")),
        &metric_names(&metrics),
    );
}

#[test]
#[ignore = "needs root and promtool"]
fn an_rke2_agents_metrics_pass_promtool_and_include_the_built_in_series() {
    check_an_agent("rke2", RKE2_AGENT);
}

#[test]
#[ignore = "needs root and promtool"]
fn a_k3s_agents_metrics_pass_promtool_and_include_the_built_in_series() {
    check_an_agent("k3s", K3S_AGENT);
}
