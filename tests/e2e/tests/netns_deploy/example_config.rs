//! The configuration that the packages install.

use crate::common::work_dir::{Site, assert_says};
use crate::{read_shipped, shipped};

fn check(text: &str) -> String {
    let site = Site::new();
    site.configure(text);
    site.run("check --config hawser.toml").success()
}

#[test]
fn as_shipped_it_serves_a_node_and_opens_no_other_port() {
    let settings = check(&read_shipped("hawser.toml"));
    assert_says(&settings, &["node = \"auto\""]);
    assert!(!settings.contains("metrics") && !settings.contains("[services"), "{settings}");
}

#[test]
fn every_setting_in_its_comments_loads_with_and_without_node() {
    let example = read_shipped("hawser.toml");
    let example =
        example.replace("/etc/kubernetes/kubelet.conf", shipped("kubeconfig").to_str().unwrap());
    let uncomment =
        |line| str::strip_prefix(line, '#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line);
    let everything = example.lines().map(uncomment).collect::<Vec<_>>().join("\n");
    for text in [&everything, &everything.replace("node = true", "")] {
        assert_says(&check(text), &["metrics", "[services.api]", "[services.registry]"]);
    }
}
