//! The docs mention every command, flag, variable, metric and status field of the binary.

use hawser_e2e::{HawserExt, Pki, proxy};
use hawser_rig::Driver;
use serde_json::Value;

use crate::common::command::assert_says;
use crate::common::docs::docs_page;
use crate::common::metrics::{http_get, metric_names};
use crate::common::work_dir::WorkDir;

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
}

#[track_caller]
fn assert_documented<'a>(page: &str, names: impl IntoIterator<Item = &'a str>) {
    let text = docs_page(page);
    let mut names = Vec::from_iter(names);
    assert!(!names.is_empty());
    names.retain(|name| !words(&text).any(|word| word == *name));
    assert!(names.is_empty(), "{page} lacks {names:?}");
}

fn flags_and_variables(help: &str) -> impl Iterator<Item = &str> {
    words(help).filter(|word| word.starts_with("--") || word.starts_with("HAWSER_"))
}

fn fields(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(fields).collect(),
        Value::Object(object) => {
            object.keys().map(String::as_str).chain(object.values().flat_map(fields)).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn every_command_flag_and_variable_is_documented() {
    let dir = WorkDir::new();
    assert_documented("configuration.md", flags_and_variables(&dir.run("run --help").success()));
    let help = dir.run("--help").success();
    let (_, commands) = help.split_once("Commands:\n").unwrap();
    let commands = commands.lines().take_while(|line| !line.is_empty());
    for command in commands.filter_map(|line| line.split(' ').nth(2)) {
        if !["", "help"].contains(&command) {
            assert_says(&docs_page("operations.md"), &[&format!("hawser {command}")]);
        }
        if !["", "help", "run", "check", "doctor"].contains(&command) {
            let help = dir.run(&format!("{command} --help")).success();
            assert_documented("operations.md", flags_and_variables(&help));
        }
    }
}

#[test]
fn every_metric_and_status_field_is_documented() {
    let dir = WorkDir::new();
    let pki = Pki::default();
    let server = pki.apiserver();
    let flags = "--listen 127.0.0.1:0 --metrics 127.0.0.1:0";
    let hawser = dir.launch(proxy(Driver::Uring, [&server], flags).args(pki.flags()));
    hawser.wait_until_ready([&server]);
    assert_documented("operations.md", metric_names(&http_get(&hawser, "/metrics").1));
    assert_documented("operations.md", fields(&dir.status()));
}

#[test]
fn the_example_file_is_valid() {
    let dir = WorkDir::new();
    let page = docs_page("configuration.md");
    let example = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let kubeconfig = Pki::kubeconfig_with_files(([127, 0, 0, 1], 6443).into(), "");
    std::fs::write(dir.path("kubeconfig"), kubeconfig).unwrap();
    dir.configure(example);
    assert_says(&dir.run("check --config hawser.toml").success(), &["[services.api]"]);
}
