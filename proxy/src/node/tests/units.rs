//! What systemd does only when it starts a command, and commands that hawser cannot see into.
//! `tests/e2e/tests/netns_node/systemd_syntax.rs` compares the parsing with systemd's own.

use super::fake_node::{FakeNode, K3S_CONFIG};

const DROP_IN: &str = "/etc/systemd/system/k3s-agent.service.d/edit.conf";
const SHELL: &str = "bash -c '/usr/local/bin/k3s agent --data-dir /var/lib/big/k3s'";

fn node_name(arguments: &str, directives: &str) -> Option<String> {
    let node = FakeNode::with_unit("k3s-agent", &format!("k3s agent {arguments}"));
    node.write(DROP_IN, format!("[Service]\n{directives}\n"));
    for name in ["a.env", "b.env", "c.txt", ".d.env", "e.env/inner"] {
        node.write(&format!("/etc/k3s/{name}"), format!("K3S_NODE_NAME={name}"));
    }
    node.survey().node_name
}

#[test]
fn variables_are_expanded_as_systemd_expands_them() {
    let variables = r#"Environment=ONE=a "TWO=b c" "QUOTED=--node-name 'd e'" "OPEN='f g" NONE="#;
    for (arguments, expected) in [
        ("--node-name $ONE", "a"),
        ("--node-name $TWO", "b"),
        ("--node-name ${TWO}", "b c"),
        ("--node-name \"$TWO\"", "b"),
        ("--node-name $NONE $UNSET x", "x"),
        ("--node-name x${ONE}${UNSET}y", "xay"),
        ("--node-name x$ONE", "x$one"),
        ("--node-name $$ONE", "$one"),
        ("--node-name $${ONE}", "${one}"),
        ("--node-name ${UNSET:-x}${ONE}", "${unset:-x}a"),
        ("--node-name ${ONE", "${one"),
        ("--node-name x$", "x$"),
        ("--node-name $OPEN", "f g"),
        ("$QUOTED", "d e"),
    ] {
        assert_eq!(node_name(arguments, variables).as_deref(), Some(expected), "{arguments}");
    }
}

#[test]
fn the_environment_is_put_together_as_systemd_does_it() {
    for (directives, expected) in [
        ("EnvironmentFile=/etc/k3s/*.env", Some("b.env")),
        ("EnvironmentFile=-/etc/*/[^bc].???", Some("a.env")),
        ("EnvironmentFile=/etc/k3s/**", Some("c.txt")),
        ("EnvironmentFile=/etc/k3s/.d*", Some(".d.env")),
        ("EnvironmentFile=-/etc/k3s/*.none", None),
        ("EnvironmentFile=/etc/k3s/a.env\nEnvironment=K3S_NODE_NAME=x", Some("a.env")),
        ("EnvironmentFile=/etc/k3s/a.env\nUnsetEnvironment=K3S_NODE_NAME", None),
        ("Environment=K3S_NODE_NAME=x\nUnsetEnvironment=K3S_NODE_NAME=y", Some("x")),
        ("Environment=A=x\nExecStart=\nExecStart=:k3s agent --node-name ${A}", Some("${a}")),
        ("ExecStart=\nExecStart=/usr/bin/env K3S_NODE_NAME=x k3s agent", Some("x")),
    ] {
        assert_eq!(node_name("", directives).as_deref(), expected, "{directives}");
    }
}

#[test]
fn a_relative_path_starts_at_the_working_directory() {
    let node = FakeNode::with_unit("k3s-agent", "k3s agent --config k3s.yaml");
    node.write(DROP_IN, "[Service]\nWorkingDirectory=-/srv/%p\n");
    node.write("/srv/k3s-agent/k3s.yaml", "data-dir: data");
    let ca = node.survey().ports.unwrap().remove(0).credentials.ca;
    assert_eq!(ca, Some(node.path("/srv/k3s-agent/data/agent/server-ca.crt")));
}

#[test]
fn an_unknown_specifier_gets_a_note_without_the_value() {
    let node = FakeNode::with_unit("k3s-agent", "k3s agent -s https://a:6443");
    let proxy = "[Service]\nEnvironment=K3S_AGENT_HTTP_PROXY_ALLOWED=1 HTTPS_PROXY=u:hunter2";
    node.write(DROP_IN, format!("{proxy}%%23@p"));
    assert_eq!(node.survey().proxy_variables["HTTPS_PROXY"], "u:hunter2%23@p");
    assert_eq!(node.notes(), [""; 0]);

    node.write(DROP_IN, format!("{proxy}%23@p"));
    assert!(node.survey().proxy_variables.is_empty(), "systemd drops that assignment");
    assert!(node.notes()[0].contains("edit.conf:2: a value with an unknown % specifier"));
    assert_eq!(node.ports(), ["Api localhost:6444 a:6443"]);
}

#[test]
fn a_hidden_command_gets_a_note_that_names_its_unit() {
    for (unit, command) in [
        ("k3s-agent", SHELL),
        ("k3s", SHELL),
        ("k3s-edge", SHELL),
        ("k3s-agent", "start.sh"),
        ("k3s-edge", "start.sh"),
        ("k3s", "sh -c 'test -e /a && exec k3s agent; exec k3s server'"),
    ] {
        let survey = FakeNode::with_unit(unit, command).survey();
        let problem = survey.notes[0].problem().unwrap().to_string();
        assert!(problem.contains(&format!("the service {unit} ")), "{command}: {problem}");
        assert!(problem.contains("give"), "{command}: {problem}");
    }
}

#[test]
fn a_hidden_command_is_a_problem_only_while_its_settings_are_lacking() {
    let mut node = FakeNode::with_unit("k3s-agent", SHELL);
    let is_problem = |node: &FakeNode| node.survey().notes[0].problem().is_some();
    assert!(is_problem(&node), "no server is known");
    node.write(K3S_CONFIG, "server: https://a:6443");
    assert!(!is_problem(&node), "the node may have yet to join");
    node.start("k3s-agent");
    node.write("/var/lib/big/k3s/agent/server-ca.crt", "");
    assert!(is_problem(&node), "k3s runs, and has no files in the default directory");
    node.options.data_dir = Some(node.path("/var/lib/big/k3s"));
    assert_eq!(node.notes(), [""; 0]);
    assert_eq!(node.ports(), ["Api localhost:6444 a:6443"]);
}

#[test]
fn a_fault_in_a_unit_matters_only_if_that_unit_is_the_nodes_service() {
    let node = FakeNode::with_unit("k3s-agent", "k3s agent -s https://a:6443");
    node.install("k3s", "k3s server 'open");
    for (unit, command) in [("k3s-backup", "backup.sh 'open"), ("k3s-monitor", "monitor.sh")] {
        node.install(unit, command);
        node.enable(unit);
    }
    assert_eq!(node.ports(), ["Api localhost:6444 a:6443"]);
    assert_eq!(node.notes(), [""; 0]);

    node.install("k3s-agent", "k3s agent 'open");
    assert!(node.error().contains("k3s-agent.service:5: ExecStart leaves a quote open"));
    assert!(node.survey().notes[0].problem().is_some());
    assert!(FakeNode::with_unit("k3s", "k3s 'agent").error().contains("leaves a quote open"));
}
