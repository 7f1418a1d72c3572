//! What hawser tells an operator about a node: `status`, `/readyz`, the metrics and `doctor`.

use serde_json::Value;

use crate::common::command::{Finished, assert_says, run_to_exit};
use crate::common::metrics::{http_get, sum_series};
use crate::node::Node;

/// Runs a command on the node as an operator would, with all of root's rights.
pub(crate) fn hawser_command(node: &Node, arguments: &str) -> Finished {
    let mut command = node.files.launcher(&node.host, &[]);
    command.args(arguments.split(' '));
    run_to_exit(command)
}

fn status(node: &Node) -> Value {
    serde_json::from_str(&hawser_command(node, "status --json").stdout).expect("a status")
}

fn get(node: &Node, path: &str) -> (u16, String) {
    node.host.enter(|| http_get(node.hawser(), path))
}

fn items<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value[key].as_array().unwrap_or_else(|| panic!("no array {key} in {value}"))
}

pub(crate) fn says_protected(node: &Node) -> bool {
    let status = status(node);
    let mut ports = items(&status, "services").iter().flat_map(|service| items(service, "ports"));
    ports.all(|port| port["bypassing"] == 0)
        && items(&status, "unprotected").is_empty()
        && get(node, "/readyz").0 == 200
        && sum_series(&get(node, "/metrics").1, "hawser_unprotected{").unwrap_or(0.0) == 0.0
}

/// Returns the entry of `status --json` whose cause contains `cause`.
pub(crate) fn unprotected_by(node: &Node, cause: &str) -> Option<Value> {
    let names_it = |entry: &&Value| entry["cause"].as_str().unwrap().contains(cause);
    items(&status(node), "unprotected").iter().find(names_it).cloned()
}

#[track_caller]
pub(crate) fn assert_all_say_unprotected(node: &Node, cause: &str) {
    let entry = unprotected_by(node, cause).expect("the node stays unprotected");
    assert_ne!(entry["remedy"].as_str().unwrap_or_default(), "", "{entry}");

    let text = hawser_command(node, "status").stdout;
    assert_says(text.lines().next().unwrap_or_default(), &["UNPROTECTED"]);
    assert_says(&on_one_line(&text), &[cause]);

    let (code, body) = get(node, "/readyz");
    assert_eq!(code, 503, "{body}");
    assert_says(&body, &[cause]);

    let gauge = format!("hawser_unprotected{{reason={}}}", entry["reason"]);
    assert_eq!(sum_series(&get(node, "/metrics").1, &gauge), Some(1.0), "{gauge}");

    let findings = hawser_command(node, "doctor --node").failure(1);
    assert_says(&on_one_line(&findings), &[cause, "remedy:"]);
}

fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
