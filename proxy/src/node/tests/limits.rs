//! Small unit and environment files that would expand to use much memory or time.

use super::fake_node::FakeNode;

const DEFAULTS: &str = "/etc/default/k3s-agent";

#[test]
fn a_long_environment_and_command_line_are_read() {
    let labels = "--node-label example.test/key=value ".repeat(2_000);
    let node = FakeNode::with_unit("k3s-agent", &format!("k3s agent {labels} -s ${{URL}}"));
    let variables: String = (0..4_000).map(|n| format!("V{n}=a\n")).collect();
    let no_proxy = "10.0.0.0/8,".repeat(10_000);
    node.write(DEFAULTS, format!("{variables}NO_PROXY={no_proxy}\nURL=https://a:1"));
    assert_eq!(node.ports(), ["Api localhost:6444 a:1"]);
}

#[test]
fn variables_cannot_multiply_a_command_line() {
    let long = format!("A={}", "a".repeat(100_000));
    for reference in ["${A}", "${A} ", "$A "] {
        let arguments = format!("agent {}", reference.repeat(100_000));
        let systemd = FakeNode::with_unit("k3s-agent", &format!("k3s {arguments}"));
        systemd.write(DEFAULTS, &long);
        let openrc = FakeNode::new();
        openrc.write("/etc/init.d/k3s", format!("\ncommand=k3s\ncommand_args=\"{arguments}\""));
        openrc.write("/etc/conf.d/k3s", &long);
        openrc.write("/etc/runlevels/default/k3s", "");
        for node in [systemd, openrc] {
            assert!(node.error().contains("longer than the limit of 128 KiB"), "{reference}");
        }
    }
}

#[test]
fn variables_and_environment_files_are_counted() {
    let node = FakeNode::with_unit("k3s-agent", "k3s agent");
    let drop_in = "/etc/systemd/system/k3s-agent.service.d/more.conf";
    let variables: Vec<_> = (0..4_097).map(|n| format!("V{n}=a")).collect();
    node.write(DEFAULTS, variables.join("\n"));
    assert!(node.error().starts_with(&format!("{DEFAULTS}:4097: the service has more than")));
    node.write(DEFAULTS, "");
    node.write(drop_in, format!("[Service]\nEnvironment={}", variables.join(" ")));
    assert!(node.error().contains("limit of 4096 variables"));
    node.write(drop_in, format!("[Service]\nEnvironmentFile={DEFAULTS}\n").repeat(300));
    assert!(node.error().contains("limit of 256 files"));
    node.write(drop_in, "[Service]\nEnvironmentFile=/zero");
    std::os::unix::fs::symlink("/dev/zero", node.path("/zero")).unwrap();
    assert!(node.error().contains("limit of 1 MiB"));
}

#[test]
fn sixty_drop_ins_of_each_kind_with_long_files_are_read() {
    let node = FakeNode::with_unit("k3s-agent", "k3s agent --lb-server-port ${PORT}");
    let comments = "# A comment that makes the file longer than most.\n".repeat(100);
    for n in 10..70 {
        let drop_in = format!("[Service]\n{comments}Environment=PORT=70{n}\n");
        node.write(&format!("/etc/systemd/system/k3s-.service.d/{n}.conf"), drop_in);
        node.write(&format!("/etc/k3s/{n}.env"), format!("{comments}K3S_NODE_NAME=n{n}\n"));
        let config = format!("{comments}server: 'https://s{n}'# ours\n");
        node.write(&format!("/etc/rancher/k3s/config.yaml.d/{n}.yaml"), config);
    }
    node.write("/etc/systemd/system/service.d/all.conf", "[Service]\nEnvironmentFile=/etc/k3s/*");
    assert_eq!(node.ports(), ["Api localhost:7069 s69:443"]);
    assert_eq!(node.survey().node_name.as_deref(), Some("n69"));
}

#[test]
fn specifiers_cannot_multiply_a_unit() {
    let node = FakeNode::with_unit("k3s-agent", &format!("k3s agent {}", "%m ".repeat(100_000)));
    node.write("/etc/machine-id", "a".repeat(100_000));
    assert!(node.error().contains("2 MiB"));
}
