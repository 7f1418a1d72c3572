//! Which ports hawser takes, and which it leaves alone, for each distribution and role.

use crate::common::node::{ETCD, K3S_AGENT, Node, RKE2_AGENT, Route, is_note, wait_for_note};

struct Row {
    program: &'static str,
    enabled: &'static [&'static str],
    config: &'static str,
    /// The server in the kubelet's kubeconfig from the last start. It is `None` at first boot.
    kubelet_server: Option<&'static str>,
}

fn first_boot(program: &'static str, enabled: &'static [&str], config: &'static str) -> Row {
    Row { program, enabled, config, kubelet_server: None }
}

fn later(
    program: &'static str,
    enabled: &'static [&str],
    config: &'static str,
    kubelet_server: &'static str,
) -> Row {
    Row { program, enabled, config, kubelet_server: Some(kubelet_server) }
}

fn check(row: &Row, routes: &[Route], note: &str) {
    let node = Node::new(row.program);
    node.configure(row.config);
    for role in row.enabled {
        node.enable(role);
    }
    if let Some(server) = row.kubelet_server {
        node.write_files_of_earlier_run(server);
    }
    let hawser = node.start("");
    if !note.is_empty() {
        wait_for_note(&hawser, note);
    }
    node.assert_only_ever(&hawser, routes);
    let notes = hawser.events().into_iter().filter(|event| is_note(event, note));
    assert_eq!(notes.count(), usize::from(!note.is_empty()), "a note is logged once");
    assert_eq!(hawser.stop().code(), Some(0));
}

/// Defines a test for each `name: node => expected routes, text of the expected note;`.
macro_rules! table {
    ($($name:ident: $row:expr => $routes:expr, $note:literal;)+) => {$(
        #[test]
        #[ignore = "needs root, ip and nft"]
        fn $name() {
            check(&$row, $routes, $note);
        }
    )+};
}

const AGENT: &[&str] = &["agent"];
const SERVER: &[&str] = &["server"];
const ETCD_ONLY: &str = "JOIN\ndisable-apiserver: true";
const FIRST_ETCD_ONLY: &str = "disable-apiserver: true";
const CONTROL_PLANE: &str = "JOIN\ndisable-etcd: true";
const RANDOM_PORT: &str = "JOIN\nlb-server-port: 0";

table! {
    rke2_agent_at_first_boot: first_boot("rke2", AGENT, "JOIN") => RKE2_AGENT, "";
    rke2_agent_later: later("rke2", AGENT, "JOIN", "127.0.0.1:6443") => RKE2_AGENT, "";
    rke2_etcd_only_at_first_boot: first_boot("rke2", SERVER, ETCD_ONLY) => &RKE2_AGENT[..1], "its own supervisor";
    rke2_etcd_only_later: later("rke2", SERVER, ETCD_ONLY, "127.0.0.1:6443") => &RKE2_AGENT[..1], "its own supervisor";
    rke2_first_etcd_only_at_first_boot: first_boot("rke2", SERVER, FIRST_ETCD_ONLY) => &[], "its own supervisor";
    rke2_first_etcd_only_later: later("rke2", SERVER, FIRST_ETCD_ONLY, "127.0.0.1:6443") => &RKE2_AGENT[..1], "its own supervisor";
    rke2_control_plane_at_first_boot: first_boot("rke2", SERVER, CONTROL_PLANE) => ETCD, "";
    rke2_control_plane_later: later("rke2", SERVER, CONTROL_PLANE, "127.0.0.1:6443") => ETCD, "";
    rke2_first_full_server: first_boot("rke2", SERVER, "") => &[], "nothing to do";
    rke2_joining_full_server: first_boot("rke2", SERVER, "JOIN") => &[], "nothing to do";
    rke2_full_server_with_an_agents_old_files: later("rke2", SERVER, "JOIN", "127.0.0.1:6443") => &[], "nothing to do";
    rke2_server_on_sqlite: first_boot("rke2", SERVER, "disable-etcd: true") => &[], "2379 is left alone";

    k3s_agent_at_first_boot: first_boot("k3s", AGENT, "JOIN") => K3S_AGENT, "";
    k3s_agent_later: later("k3s", AGENT, "JOIN", "127.0.0.1:6444") => K3S_AGENT, "";
    k3s_etcd_only_at_first_boot: first_boot("k3s", SERVER, ETCD_ONLY) => &[], "its own supervisor";
    k3s_etcd_only_later: later("k3s", SERVER, ETCD_ONLY, "127.0.0.1:6444") => &[], "its own supervisor";
    k3s_control_plane_at_first_boot: first_boot("k3s", SERVER, CONTROL_PLANE) => ETCD, "";
    k3s_control_plane_later: later("k3s", SERVER, CONTROL_PLANE, "127.0.0.1:6443") => ETCD, "";
    k3s_first_full_server: first_boot("k3s", SERVER, "") => &[], "nothing to do";
    k3s_joining_full_server: first_boot("k3s", SERVER, "JOIN") => &[], "nothing to do";
    k3s_full_server_with_an_agents_old_files: later("k3s", SERVER, "JOIN", "127.0.0.1:6444") => &[], "nothing to do";
    k3s_agent_that_last_ran_as_a_server: later("k3s", AGENT, "JOIN", "127.0.0.1:6443") => &[], "until k3s restarts";

    no_unit_enabled: later("rke2", &[], "JOIN", "127.0.0.1:6443") => &[], "role is unknown";
    both_units_enabled: later("rke2", &["agent", "server"], "JOIN", "127.0.0.1:6443") => &[], "either rke2-agent or rke2-server";
    malformed_config: later("rke2", AGENT, "server: \"https://", "127.0.0.1:6443") => &[], "/etc/rancher/rke2/config.yaml:2: ";
    server_known_only_from_the_state_file: later("rke2", AGENT, "", "127.0.0.1:6443") => RKE2_AGENT, "";

    rke2_lb_server_port: first_boot("rke2", AGENT, "JOIN\nlb-server-port: \"7000\"") => &[("127.0.0.1:6999", 6443), ("127.0.0.1:7000", 9345)], "";
    k3s_lb_server_port: first_boot("k3s", AGENT, "JOIN\nlb-server-port: 7000") => &[("127.0.0.1:7000", 6443)], "";
    random_port_at_first_boot: first_boot("k3s", AGENT, RANDOM_PORT) => &[], "lb-server-port 0";
    ipv6_by_kubeconfig: later("k3s", AGENT, "JOIN", "[::1]:6444") => K3S_AGENT, "";
    rke2_ignores_disable_apiserver_lb: first_boot("rke2", AGENT, "JOIN\ndisable-apiserver-lb: true") => RKE2_AGENT, "";
    k3s_without_a_balancer_going_direct: first_boot("k3s", AGENT, "JOIN\ndisable-apiserver-lb: true") => &[], "disable-apiserver-lb";
}

#[test]
#[ignore = "needs root, ip and nft"]
fn k3s_without_a_balancer_is_served_from_the_backends_given() {
    let node = Node::new("k3s");
    node.configure("server: https://127.0.0.1:6444\ndisable-apiserver-lb: true");
    node.enable("agent");
    let server = node.servers[1].address(6443);
    let hawser = node.start(&format!("--backend {server}"));
    node.assert_only_ever(&hawser, K3S_AGENT);
    assert_eq!(node.session("127.0.0.1:6444").backend, server);
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_k3s_agent_with_only_an_environment_file_is_served() {
    let node = Node::new("k3s");
    node.write("/etc/default/k3s-agent", &format!("K3S_URL='{}/'\r\n", node.server_url()));
    node.mark_running("agent");
    node.assert_only_ever(&node.start(""), K3S_AGENT);
}

#[test]
#[ignore = "needs root, ip and nft"]
fn flags_stand_in_for_the_unit_and_the_usual_paths() {
    let node = Node::new("rke2");
    node.write_files_of_earlier_run("127.0.0.1:6999");
    std::fs::rename(node.path("/var/lib/rancher/rke2"), node.path("/var/lib/moved")).unwrap();
    node.write(
        "/etc/moved.yaml",
        &format!("server: {}\ndisable-apiserver: yes", node.server_url()),
    );
    let hawser =
        node.start("rke2 --role server --data-dir /var/lib/moved --node-config /etc/moved.yaml");
    node.assert_only_ever(&hawser, &[("127.0.0.1:6999", 6443)]);
}
