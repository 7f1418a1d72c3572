//! The Prometheus rules.

use hawser_rig::{WAIT_TIMEOUT, command, wait_until};

use crate::common::command::{assert_says, run_to_exit};
use crate::common::docs::docs_page;
use crate::common::metrics::http_get;
use crate::common::node::Node;
use crate::{read_shipped, shipped};

#[test]
#[ignore = "needs promtool"]
fn every_alert_fires_in_its_case_and_is_documented() {
    let mut promtool = command("promtool");
    promtool.args(["test", "rules"]).arg(shipped("alerts.test.yaml"));
    run_to_exit(promtool).success();

    let rules = read_shipped("alerts.yaml");
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.split("alert: ").nth(1)).collect();
    assert!(!alerts.is_empty());
    assert_says(&read_shipped("alerts.test.yaml"), &alerts);
    assert_says(&docs_page("operations.md"), &alerts);
}

/// Returns the name and the labels of each series that `text` mentions.
fn selectors(text: &str) -> Vec<(&str, Vec<String>)> {
    let mut selectors = Vec::new();
    for (start, _) in text.match_indices("hawser_") {
        // This is the middle of a recording rule's name.
        if text[..start].ends_with(':') {
            continue;
        }
        let rest = &text[start..];
        let name_length = rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap();
        let (name, rest) = rest.split_at(name_length);
        let labels = match rest.strip_prefix('{') {
            Some(rest) => expected_labels(rest.split('}').next().unwrap()),
            None => Vec::new(),
        };
        selectors.push((name, labels));
    }
    selectors
}

/// Returns the text that the exported series must contain for these label matchers. A label's value
/// is included only if it comes from a fixed set in hawser.
fn expected_labels(matchers: &str) -> Vec<String> {
    let mut labels = Vec::new();
    for matcher in matchers.split(',') {
        let (key, values) = matcher.split_once('=').unwrap();
        match key {
            // Prometheus adds this label itself.
            "instance" => {}
            "state" | "cause" | "reason" => {
                for value in values.trim_matches(['~', '"']).split('|') {
                    labels.push(format!("{key}=\"{value}\""));
                }
            }
            _ => labels.push(format!("{key}=")),
        }
    }
    labels
}

#[test]
#[ignore = "needs root, ip and nft"]
fn the_alerts_and_their_cases_use_only_series_that_hawser_exports() {
    let node = Node::new("k3s");
    let list = format!("[\"{}\"]", node.servers[0].address(6443));
    for host in &node.servers {
        host.apiserver.set_path("/v1-k3s/apiservers", 200, &list);
    }
    node.configure("JOIN");
    node.enable("agent");
    node.write_files_of_earlier_run("127.0.0.1:6444");
    let hawser = node.start("--metrics 127.0.0.1:0");
    let scrape = || node.host.enter(|| http_get(&hawser, "/metrics").1);
    wait_until("a list", WAIT_TIMEOUT, || scrape().contains("hawser_discovery_age_seconds"));

    let metrics = scrape();
    let text = read_shipped("alerts.yaml") + &read_shipped("alerts.test.yaml");
    assert!(!selectors(&text).is_empty());
    for (name, labels) in selectors(&text) {
        let series = metrics.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let series: String = series.collect();
        assert!(!series.is_empty(), "no {name} in:\n{metrics}");
        let labels: Vec<&str> = labels.iter().map(String::as_str).collect();
        assert_says(&series, &labels);
    }
}
