//! Detection of the distribution and the role.

use super::fake_node::{FakeNode, K3S_CONFIG, RKE2_CONFIG, TOKEN};
use crate::node::{Distribution, NodeRole};

const RKE2_AGENT: &[&str] = &["Api localhost:6443 a:6443", "Supervisor localhost:6444 a:9345"];
const K3S_AGENT: &[&str] = &["Api localhost:6444 a:6443"];

/// RKE2's archive installs both units.
fn rke2() -> FakeNode {
    let node = FakeNode::new();
    node.install("rke2-agent", "rke2 agent");
    node.install("rke2-server", "rke2 server");
    node.write(RKE2_CONFIG, format!("server: https://a:9345\ntoken: {TOKEN}\n"));
    node
}

#[test]
fn the_role_comes_from_the_flag_or_the_one_enabled_or_running_unit() {
    let agent = Some(NodeRole::Agent);
    let server = Some(NodeRole::Server);
    for (enabled, running, flag, ports, note) in [
        ("agent", "", None, RKE2_AGENT, ""),
        ("", "agent", None, RKE2_AGENT, ""),
        ("agent", "agent", None, RKE2_AGENT, ""),
        ("server", "", None, &[], "nothing to do"),
        ("", "", None, &[], "role is unknown"),
        ("agent server", "", None, &[], "either rke2-agent or rke2-server"),
        ("server", "agent", None, &[], "either rke2-agent or rke2-server"),
        ("", "", agent, RKE2_AGENT, ""),
        ("agent server", "agent", agent, RKE2_AGENT, ""),
        ("agent", "", server, &[], "nothing to do"),
        ("", "server", agent, &[], "rke2-server is running"),
    ] {
        let mut node = rke2();
        for role in enabled.split_whitespace() {
            node.enable(&format!("rke2-{role}"));
        }
        for role in running.split_whitespace() {
            node.start(&format!("rke2-{role}"));
        }
        node.options.role = flag;
        let row = format!("enabled {enabled:?}, running {running:?}, --role {flag:?}");
        assert_eq!(node.ports(), ports, "{row}");
        assert!(node.notes().concat().contains(note), "{row}: {:?}", node.survey());
    }
}

#[test]
fn a_k3s_units_role_is_its_subcommand_whatever_its_name() {
    for (unit, command, ports, note) in [
        ("k3s-agent", "k3s \\\n    agent \\\n\n", K3S_AGENT, ""),
        ("k3s", "k3s --debug agent", K3S_AGENT, ""),
        ("k3s-node", "k3s agent --node-label server", K3S_AGENT, ""),
        ("k3s-agent", "k3s server", &[], "nothing to do"),
        ("k3s", "k3s \\\n  server \\\n\t'--disable-apiserver' \\\n\n", &[], "its own supervisor"),
        ("k3s", "start-k3s.sh agent", &[], "does not show its subcommand"),
        ("k3s-backup", "k3s etcd-snapshot save", &[], "no RKE2 or k3s service"),
    ] {
        let node = FakeNode::with_unit(unit, command);
        node.write(K3S_CONFIG, "server: https://a:6443");
        assert_eq!(node.ports(), ports, "{command}");
        assert!(node.notes().concat().contains(note), "{command}: {:?}", node.survey());
    }
}

#[test]
fn a_masked_or_uninstalled_unit_does_not_count() {
    let node = rke2();
    for unit in ["rke2-agent", "rke2-server", "k3s"] {
        node.enable(unit);
    }
    let mask = node.path("/etc/systemd/system/rke2-server.service");
    std::os::unix::fs::symlink("/dev/null", mask).unwrap();
    assert_eq!(node.ports(), RKE2_AGENT);
}

#[test]
fn a_drop_in_can_replace_the_command() {
    let node = FakeNode::with_unit("k3s", "k3s server");
    node.write("/etc/default/k3s", "EXTRA=--server https://a:6443\n");
    let drop_in = "[Service]\r\nEnvironment=\"PORT=7000\" A=b\r\nExecStart=\r\n# was a server\r\n\
                   ExecStart=/usr/local/bin/k3s agent $EXTRA --lb-server-port=${PORT}\r\n";
    node.write("/etc/systemd/system/k3s.service.d/override.conf", drop_in);
    node.write("/etc/systemd/system/k3s.service.d/override.conf~", "ExecStart=k3s server");
    assert_eq!(node.ports(), ["Api localhost:7000 a:6443"]);
}

#[test]
fn an_openrc_service_is_understood() {
    let node = FakeNode::new();
    let script = "#!/sbin/openrc-run\n\nname=k3s-agent\ncommand=\"/usr/local/bin/k3s\"\n\
                  command_args=\"agent \\\n\t'--lb-server-port' \\\n\t'7000' \\\n\n    >>/var/log/k3s-agent.log 2>&1\"\n";
    node.write("/etc/init.d/k3s-agent", script);
    node.write("/etc/rancher/k3s/k3s-agent.env", "export K3S_URL='https://a:6443' # ours\n");
    assert_eq!(node.ports(), [""; 0]);
    node.write("/etc/runlevels/default/k3s-agent", "");
    assert_eq!(node.ports(), ["Api localhost:7000 a:6443"]);
}

#[test]
fn with_no_unit_the_distribution_comes_from_the_flag_or_is_the_only_one_with_files() {
    let mut node = FakeNode::new();
    node.options.role = Some(NodeRole::Agent);
    node.write("/etc/systemd/system/k3s-agent.service.env", "K3S_URL=https://a:6443");
    assert!(node.notes()[0].contains("whether this is RKE2 or k3s"));
    node.write(K3S_CONFIG, "");
    assert_eq!(node.ports(), K3S_AGENT);
    node.write(RKE2_CONFIG, "server: https://a:9345");
    assert_eq!(node.ports(), [""; 0]);
    node.options.distribution = Some(Distribution::Rke2);
    assert_eq!(node.ports(), RKE2_AGENT);
}
