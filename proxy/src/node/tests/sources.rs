//! Where settings come from, and files as people save them.

use std::fs;

use super::fake_node::{FakeNode, K3S_CONFIG, RKE2_CONFIG, TOKEN, summarize};
use crate::node::origin::Origin;

fn k3s_server(config: impl AsRef<[u8]>) -> FakeNode {
    let node = FakeNode::with_unit("k3s", "k3s server");
    node.write(K3S_CONFIG, config);
    node
}

fn rke2_server(config: impl AsRef<[u8]>) -> FakeNode {
    let node = FakeNode::with_unit("rke2-server", "rke2 server");
    node.write(RKE2_CONFIG, config);
    node
}

fn kubeconfig(server: &str) -> String {
    format!(
        "apiVersion: v1\nclusters:\n- cluster:\n    server: {server}\n    certificate-authority: ca.crt\n  name: local\ncontexts:\n- name: Default\n"
    )
}

#[test]
fn the_command_line_overrides_files_which_override_the_environment() {
    let mut node = FakeNode::with_unit("k3s-agent", "k3s agent");
    let server = |node: &FakeNode| node.ports()[0].replace("Api localhost:6444 ", "");
    node.process_environment.set("K3S_URL", "https://own:1", &Origin::ProcessEnvironment).unwrap();
    assert_eq!(server(&node), "own:1");
    node.write("/etc/default/k3s-agent", "K3S_URL=https://default:1\n");
    assert_eq!(server(&node), "default:1");
    node.write("/etc/systemd/system/k3s-agent.service.env", "K3S_URL='https://env:1'\n");
    assert_eq!(server(&node), "env:1");
    node.write(&format!("{K3S_CONFIG}.d/10-a.yml"), "server: https://ten:1");
    assert_eq!(server(&node), "ten:1");
    node.write(K3S_CONFIG, "server: https://main:1");
    node.write(&format!("{K3S_CONFIG}.d/9-b.YAML"), "server: https://nine:1");
    node.write(&format!("{K3S_CONFIG}.d/99.yaml.bak"), "server: https://backup:1");
    node.write(&format!("{K3S_CONFIG}.d/z.yaml/inner.yaml"), "server: https://inner:1");
    assert_eq!(server(&node), "nine:1");
    node.install("k3s-agent", &format!("k3s agent --token {TOKEN} -s https://argument:1"));
    assert_eq!(server(&node), "argument:1");
}

#[test]
fn the_config_file_and_data_directory_can_be_moved() {
    let mut node = FakeNode::with_unit("k3s-agent", "k3s agent -c /argument.yaml");
    assert_eq!(node.ports(), ["Api localhost:6444"], "k3s starts without the file");
    let ca = |node: &FakeNode| node.survey().ports.unwrap()[0].credentials.ca.clone().unwrap();
    for name in ["argument", "variable", "flag"] {
        node.write(&format!("/{name}.yaml"), format!("data-dir: {name}"));
    }
    assert_eq!(ca(&node), node.path("/argument/agent/server-ca.crt"));
    node.write("/etc/default/k3s-agent", "K3S_CONFIG_FILE=https://user:hunter2@a/config.yaml");
    assert!(node.error().starts_with("/etc/default/k3s-agent:1: the configuration is at a URL"));
    node.write("/etc/default/k3s-agent", "K3S_CONFIG_FILE=/variable.yaml");
    assert_eq!(ca(&node), node.path("/variable/agent/server-ca.crt"));
    node.options.config = Some(node.path("/flag.yaml"));
    assert_eq!(ca(&node), node.path("/flag/agent/server-ca.crt"));
    node.options.data_dir = Some(node.path("/data"));
    assert_eq!(ca(&node), node.path("/data/agent/server-ca.crt"));
    node.options.config = Some(node.path("/mistyped.yaml"));
    assert!(node.error().starts_with("/mistyped.yaml: it does not exist"));
}

#[test]
fn the_last_value_counts_whether_its_key_appends_or_replaces() {
    for (main, drop_in, server) in [
        ("server: https://a", "server+: https://b", " b:443"),
        ("server: https://a", "server: [https://b, https://c]", " c:443"),
        ("server: https://a", "server+:", " a:443"),
        ("server: https://a", "server+: []", " a:443"),
        ("server: https://a", "server: []", ""),
        ("server+: https://a\nserver+: https://b", "", " b:443"),
    ] {
        let node = FakeNode::with_unit("k3s-agent", "k3s agent");
        node.write(K3S_CONFIG, main);
        node.write(&format!("{K3S_CONFIG}.d/more.yaml"), drop_in);
        assert_eq!(node.ports(), [format!("Api localhost:6444{server}")], "{main:?}, {drop_in:?}");
    }
}

#[test]
fn keys_of_another_role_or_distribution_are_skipped() {
    let node = FakeNode::with_unit("rke2-agent", "rke2 agent");
    node.write(
        RKE2_CONFIG,
        "disable-apiserver-lb: true\ndisable-etcd: maybe\nhttps-listen-port: 1",
    );
    let ports = node.survey().ports.unwrap();
    assert_eq!(ports.iter().map(|port| port.backend_port).collect::<Vec<_>>(), [6443, 9345]);
}

#[test]
fn a_config_is_read_however_it_was_saved() {
    let plain = "server: https://a:6443\ndisable-apiserver: true\nlb-server-port: 7001\n";
    let utf16 = [0xFEFF].into_iter().chain(plain.encode_utf16()).flat_map(u16::to_le_bytes);
    let texts = [
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        plain.replace('\n', " \t\n\n"),
        plain.replace('\n', " # note\n# server: https://b\n"),
        plain.replace(": ", ":\t"),
        plain.replace(": ", " : "),
        plain.replace(": ", ": \"").replace('\n', "\"\n"),
        plain.replace("true", "yes"),
        plain.replace("true", "On"),
        plain.replace("true", "'True'"),
        plain.replace("true", "1"),
        plain.replace("a:6443", "A:6443/"),
        plain.replace("https://", ">\n  https://"),
        plain.replace("a:6443", "user:hunter2@a:6443"),
        plain.replace("7001", "0x1B59"),
        plain.replace("7001", "015531"),
        plain.replace("7001", "'0x1B59'"),
        plain.replace("7001", "7_001"),
        plain.replace("7001", "7001.0"),
        plain.replace("7001", "!!int '7001'"),
        plain.replace("7001", "!port 7001"),
        plain.replace("7001", "[[7001, 1]]"),
        plain.replace("7001", "'7001'# ours"),
        format!("port: &port 7001\n{}", plain.replace("7001", "*port")),
        format!("{plain}<<: {{lb-server-port: 1}}\n"),
        plain.trim_end().to_owned(),
        format!("\u{feff}{plain}"),
        format!("# ours\n---\n{plain}...\n"),
        format!("{plain}---\ndisable-apiserver: false\n"),
        format!("disable-apiserver: false\ntoken: a\n{plain}token: {TOKEN}\n"),
        format!("{plain}tls-san: [\n\"a\",\n\"b\"\n]\n1: 2\nwrite-kubeconfig-mode: 0644\nx: {{y: .inf}}\n"),
        r#"{"server": "https://a:6443", "disable-apiserver": true, "lb-server-port": 7001}"#.into(),
        "{\n\t\"server\":\"https://a:6443\",\n\t\"disable-apiserver\":true,\n\t\"lb-server-port\":7001\n}".into(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16.collect()]) {
        let text = String::from_utf8_lossy(&bytes);
        let survey = rke2_server(&bytes).survey();
        let ports = summarize(&survey.ports.unwrap_or_default());
        assert_eq!(ports, ["Api localhost:7000 a:6443"], "{text:?}: {:?}", survey.notes);
    }
    let no_port = rke2_server(plain.replace(":6443", ""));
    assert_eq!(no_port.ports(), ["Api localhost:7000 a:6443"]);
    for empty in ["", "\n", "# nothing\n", "---\n"] {
        assert_eq!(k3s_server(empty).ports(), [""; 0]);
    }
}

#[test]
fn a_malformed_config_is_named_with_its_line_and_cause_and_never_quoted() {
    for (second_line, cause) in [
        ("disable-apiserver: hunter2", "disable-apiserver is neither true nor false"),
        ("disable-apiserver: \"yes\"", "disable-apiserver is neither true nor false"),
        ("disable-etcd:", "disable-etcd is neither true nor false"),
        ("lb-server-port: 70000", "lb-server-port is not a port"),
        ("server: hunter2:6443", "server is not a server's URL"),
        ("server: http://hunter2:6443", "server is not a server's URL"),
        ("server: https://fd00::1:6443", "server is not a server's URL"),
        ("token: \"hunter2", "this is not YAML"),
        ("\ttoken: hunter2", "this is not YAML"),
        ("disable-apiserver:\u{a0}true", "this is not YAML"),
        ("```", "this is not YAML"),
        ("token: hunter2: x", "this is not YAML"),
    ] {
        let error = k3s_server(format!("debug: true\n{second_line}")).error();
        assert!(error.starts_with(&format!("{K3S_CONFIG}:2: {cause}")), "{second_line}: {error}");
    }
    assert!(k3s_server("hunter2").error().contains(":1: this is not YAML"));
    assert!(k3s_server(b"a: \xFF").error().contains("not UTF-8"));
}

#[test]
fn an_environment_file_is_read_as_systemd_reads_it() {
    for text in [
        "\u{feff}K3S_URL=https://a:6443\r\n",
        "A=b\rK3S_URL=https://a:6443\r",
        "# ours\n; K3S_URL=https://b\n\n  K3S_URL = \"https://a:6443/\" \t\n",
        "K3S_URL=https://b\nK3S_URL='https://a:6443'",
        "K3S_URL=https://a\\\n:6443\nexport K3S_URL=https://b\nK3S_LB_SERVER_PORT=\n",
        "K3S_TOKEN=it's-hunter2\nK3S_URL=https://a:6443\n",
    ] {
        let node = FakeNode::with_unit("k3s-agent", "k3s agent");
        node.write("/etc/default/k3s-agent", text);
        assert_eq!(node.ports(), ["Api localhost:6444 a:6443"], "{text:?}");
    }
    // systemd has no comments after a value, so the comment is part of the URL that k3s gets.
    let node = FakeNode::with_unit("k3s-agent", "k3s agent");
    node.write("/etc/default/k3s-agent", "A=b\r\nK3S_URL=https://a:6443 # ours");
    assert!(node.error().starts_with("/etc/default/k3s-agent:2: server is not"));
}

#[test]
fn proxy_variables_are_passed_on_only_when_the_agent_may_use_them() {
    let node = FakeNode::with_unit("rke2-agent", "rke2 agent");
    let variables = "https_proxy=http://u:hunter2@p:3128\nNO_PROXY=10.0.0.0/8\nRKE2_NODE_NAME=N1\n";
    node.write("/etc/default/rke2-agent", format!("{variables}K3S_AGENT_HTTP_PROXY_ALLOWED=true"));
    assert!(!node.survey().proxy_allowed && node.survey().proxy_variables.is_empty());
    node.write("/etc/default/rke2-agent", format!("{variables}RKE2_AGENT_HTTP_PROXY_ALLOWED=t"));
    let survey = node.survey();
    assert!(survey.proxy_allowed);
    assert_eq!(
        Vec::from_iter(survey.proxy_variables.values()),
        ["10.0.0.0/8", "http://u:hunter2@p:3128"]
    );
    assert_eq!(survey.node_name.as_deref(), Some("n1"));
}

#[test]
fn state_files_of_every_version_give_the_server_when_no_setting_does() {
    for (text, server) in [
        (r#"{"ServerURL": "https://a:6443", "ServerAddresses": []}"#, " a:6443"),
        (r#"{"ServerURL": "https://a", "ServerAddresses": ["a:443"], "Listener": null}"#, " a:443"),
        (r#"{"ServerURL": "https://", "ServerAddresses": null}"#, ""),
    ] {
        let node = FakeNode::with_unit("k3s-agent", "k3s agent");
        node.write("/var/lib/rancher/k3s/agent/etc/k3s-agent-load-balancer.json", text);
        assert_eq!(node.ports(), [format!("Api localhost:6444{server}")]);
    }
}

#[test]
fn a_kubeconfig_cut_short_anywhere_never_moves_a_random_port() {
    let node = FakeNode::with_unit("k3s-agent", "k3s agent --lb-server-port 0");
    let whole = kubeconfig("https://[::1]:7000");
    for end in 0..=whole.len() {
        node.write("/var/lib/rancher/k3s/agent/kubelet.kubeconfig", &whole[..end]);
        let ports = node.survey().ports;
        assert!(ports.is_none_or(|ports| summarize(&ports) == ["Api [::1]:7000"]), "cut at {end}");
    }
    assert_eq!(node.ports(), ["Api [::1]:7000"]);
}

#[test]
fn a_static_pods_manifest_keeps_its_port_until_rke2_removes_it() {
    for (key, pod, count) in [("apiserver", "kube-apiserver", 1), ("etcd", "etcd", 1)] {
        let node = FakeNode::with_unit("rke2-server", "rke2 server");
        node.write(RKE2_CONFIG, format!("server: https://a:9345\ndisable-{key}: true"));
        let manifest = format!("/var/lib/rancher/rke2/agent/pod-manifests/{pod}.yaml");
        node.write(&manifest, "");
        assert_eq!(node.ports(), [""; 0]);
        fs::remove_file(node.path(&manifest)).unwrap();
        assert_eq!(node.ports().len(), count);
    }
}

#[test]
fn damaged_state_files_and_a_damaged_kubeconfig_leave_the_port_to_the_settings() {
    const STATE: &str = "/var/lib/rancher/k3s/agent/etc/k3s-agent-load-balancer.json";
    let node = FakeNode::with_unit("k3s-agent", "k3s agent --server https://a:6443");
    let too_large = vec![b' '; 10 << 20];
    for contents in [&b""[..], &[0; 120], b"{\"ServerURL\": \"ht", b"[]", b"\xFF", &too_large] {
        node.write(STATE, contents);
        node.write("/var/lib/rancher/k3s/agent/kubelet.kubeconfig", contents);
        assert_eq!(node.ports(), ["Api localhost:6444 a:6443"]);
        assert!(node.survey().notes.iter().all(|note| note.problem().is_none()));
    }
    fs::remove_file(node.path(STATE)).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, node.path(STATE), rustix::fs::Mode::RWXU).unwrap();
    assert_eq!(node.ports(), ["Api localhost:6444 a:6443"]);
}

/// A server without a kubelet still runs the balancers and writes the kubelet's kubeconfig.
#[test]
fn disable_agent_changes_no_port() {
    for (role, ports) in [
        ("--disable-etcd", &["Etcd localhost:2379 a:2379"][..]),
        ("--disable-apiserver --supervisor-port 9345", &["Api localhost:6443 a:6443"]),
        ("--disable-apiserver", &[]),
        ("", &[]),
    ] {
        let node = FakeNode::with_unit("k3s", &format!("k3s server --disable-agent {role}"));
        node.write(K3S_CONFIG, "server: https://a:6443");
        assert_eq!(node.ports(), ports, "{role}");
        assert!(node.survey().notes.iter().all(|note| note.problem().is_none()), "{role}");
    }
}
