//! The Prometheus rules.

use hawser_rig::{PATIENCE, command, wait_until};

use crate::common::node::Node;
use crate::common::work_dir::{assert_says, finish, get, manual};
use crate::{read_shipped, shipped};

#[test]
#[ignore = "needs promtool"]
fn every_alert_fires_in_its_case_and_is_documented() {
    let mut promtool = command("promtool");
    promtool.args(["test", "rules"]).arg(shipped("alerts.test.yaml"));
    finish(promtool).success();

    let rules = read_shipped("alerts.yaml");
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.split("alert: ").nth(1)).collect();
    assert!(!alerts.is_empty());
    assert_says(&read_shipped("alerts.test.yaml"), &alerts);
    assert_says(&manual("operations.md"), &alerts);
}

/// Each series that `text` names, and its labels: whole if hawser fixes their values.
fn selectors(text: &str) -> Vec<(&str, Vec<String>)> {
    let selector = |(start, _)| {
        let rest: &str = &text[start..];
        let (name, rest) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap());
        let labels = rest.strip_prefix('{').and_then(|rest| rest.split('}').next());
        let labels = labels.into_iter().flat_map(|labels| labels.split(','));
        let labels = labels.flat_map(|label| match label.split_once('=').unwrap() {
            ("instance", _) => Vec::new(),
            (key @ ("state" | "cause"), values) => {
                let values = values.trim_matches(['~', '"']).split('|');
                values.map(|value| format!("{key}=\"{value}\"")).collect()
            }
            (key, _) => vec![format!("{key}=")],
        });
        (name, labels.collect())
    };
    text.match_indices("hawser_").map(selector).collect()
}

#[test]
#[ignore = "needs root, ip and nft"]
fn the_alerts_and_their_cases_use_only_series_that_hawser_exports() {
    let node = Node::new("k3s");
    let list = format!("[\"{}\"]", node.servers[0].address(6443));
    node.servers.iter().for_each(|host| host.apiserver.set_path("/v1-k3s/apiservers", 200, &list));
    node.configure("JOIN");
    node.enable("agent");
    node.has_run("127.0.0.1:6444");
    let hawser = node.start("--metrics 127.0.0.1:0");
    let scrape = || node.host.enter(|| get(&hawser, "/metrics").1);
    wait_until("a list", PATIENCE, || scrape().contains("hawser_discovery_age_seconds"));

    let (metrics, text) =
        (scrape(), read_shipped("alerts.yaml") + &read_shipped("alerts.test.yaml"));
    assert!(!selectors(&text).is_empty());
    for (name, labels) in selectors(&text) {
        let series = metrics.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let series: String = series.collect();
        assert!(!series.is_empty(), "no {name} in:\n{metrics}");
        assert_says(&series, &Vec::from_iter(labels.iter().map(String::as_str)));
    }
}
