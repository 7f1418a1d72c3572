//! The Ansible role, with this machine as the only node.

use std::fs;

use hawser_e2e::Session;
use serde_json::{Value, json};

use crate::node::{Node, wait_until_serving};
use crate::{sh, write};

const CONFIG: &str = "/etc/hawser/hawser.toml";

/// Returns Ansible's output, whether or not it succeeded.
fn play(playbook: &str, revision: u8, mut variables: Value) -> String {
    variables["hawser_package"] = sh(&format!("ls /payload/{revision}/*.deb")).into();
    variables["ansible_python_interpreter"] = "/usr/bin/python3".into();
    write("/tmp/variables.json", &variables.to_string());
    let output = sh(&format!(
        "LC_ALL=C.UTF-8 HOME=/root ANSIBLE_PIPELINING=1 ansible-playbook --inventory node, \
         --connection local --extra-vars @/tmp/variables.json /payload/ansible/{playbook}.yaml \
         </dev/null 2>&1 || true"
    ));
    println!("{output}");
    output
}

#[track_caller]
fn succeed(playbook: &str, revision: u8, variables: Value) -> String {
    let output = play(playbook, revision, variables);
    assert!(output.contains("failed=0"));
    output
}

fn installed_revision() -> String {
    sh("dpkg-query --show --showformat '${Version}' hawser | cut -d - -f 2")
}

#[test]
#[ignore = "needs deploy/test"]
fn the_role_installs_upgrades_and_rolls_back_without_dropping_a_connection() {
    let node = Node::new();
    sh("systemctl start k3s-agent");
    succeed("rollout", 1, json!({}));
    let first = wait_until_serving("hawser")["pid"].clone();
    let mut session = Session::open(node.listener);
    assert_eq!(wait_until_serving("hawser")["connections"], 1);

    assert!(succeed("rollout", 1, json!({})).contains("changed=0"));
    assert_eq!(wait_until_serving("hawser")["pid"], first);

    // This file is valid, and leaves a service without a ready backend.
    let bad = "node = true\n[services.dead]\nlisten = '127.0.0.1:7001'\nbackend = '127.0.0.1:7002'";
    let output = play("rollout", 2, json!({"hawser_config": bad, "hawser_verify_attempts": 2}));
    assert!(output.contains("this node is rolled back") && output.contains("failed=1"));
    assert_eq!(installed_revision(), "1");
    assert_eq!(fs::read_to_string(CONFIG).unwrap(), "node = true\n");
    session.assert_works();

    assert!(succeed("rollback", 2, json!({"hawser_config": bad})).contains("changed=0"));

    let good = json!({"hawser_config": "node = true\nworkers = 3\n"});
    succeed("rollout", 2, good.clone());
    assert_eq!(installed_revision(), "2");
    assert_eq!(wait_until_serving("hawser")["workers"], 3);
    session.assert_works();

    succeed("rollback", 2, good);
    assert_eq!(installed_revision(), "1");
    assert_eq!(wait_until_serving("hawser")["workers"], 2);
    session.assert_works();
}

#[test]
#[ignore = "needs deploy/test"]
fn a_failure_leaves_a_node_without_hawser_or_with_the_one_that_was_started_by_hand() {
    let node = Node::new();
    sh("systemctl start k3s-agent");
    let output = play("rollout", 1, json!({"hawser_config": "nod = true"}));
    assert!(output.contains("this node is rolled back"));
    assert_eq!(sh("systemctl is-enabled hawser || true"), "disabled");
    assert_eq!(sh("systemctl show --value --property MainPID hawser"), "0");
    Session::open(node.listener).assert_works();

    write(CONFIG, "node = true");
    sh("systemctl enable --now hawser");
    wait_until_serving("hawser");
    let mut session = Session::open(node.listener);
    let output = play("rollout", 1, json!({"hawser_config": "nod = true"}));
    assert!(output.contains("this node is rolled back"));
    assert_eq!(fs::read_to_string(CONFIG).unwrap(), "node = true");
    session.assert_works();
}
