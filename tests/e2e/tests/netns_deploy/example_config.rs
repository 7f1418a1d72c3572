//! The configuration that the packages install.

use crate::common::command::assert_says;
use crate::common::work_dir::WorkDir;
use crate::{read_shipped, shipped};

fn check(text: &str) -> String {
    let dir = WorkDir::new();
    dir.configure(text);
    dir.run("check --config hawser.toml").success()
}

/// A setting that is commented out has no space after its `#`, while a real comment does.
fn uncomment(line: &str) -> &str {
    match line.strip_prefix('#') {
        Some(setting) if !setting.starts_with(' ') => setting,
        _ => line,
    }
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
    let everything = example.lines().map(uncomment).collect::<Vec<_>>().join("\n");
    for text in [&everything, &everything.replace("node = true", "")] {
        assert_says(&check(text), &["metrics", "[services.api]", "[services.registry]"]);
    }
}
