//! The pure decision, by table.

use super::Distribution::{K3s, Rke2};
use super::NodeRole::{Agent, Server};
use super::*;
use crate::node::generated::State;

struct Case {
    settings: Settings,
    generated: Generated,
    backends: Vec<Target>,
}

/// A node at first boot that joins through the host `vip`.
fn node(distribution: Distribution, role: NodeRole) -> Case {
    let usual = Settings::usual(distribution, role);
    let server = Some(Target::Name("vip".to_owned(), usual.supervisor_port));
    let generated = Generated {
        kubelet_server: Ok(None),
        supervisor_state: Ok(None),
        api_state: Ok(None),
        apiserver_trace: None,
        etcd_trace: None,
    };
    Case { settings: Settings { server, ..usual }, generated, backends: Vec::new() }
}

fn etcd_only(distribution: Distribution) -> Case {
    node(distribution, Server).set(|settings| settings.disable_apiserver = true)
}

fn control_plane_only(distribution: Distribution) -> Case {
    node(distribution, Server).set(|settings| settings.disable_etcd = true)
}

fn without_balancer(server: &str) -> Case {
    node(K3s, Agent).server(server).set(|settings| settings.disable_apiserver_lb = true)
}

fn state(default: &str, addresses: &[&str]) -> Result<Option<State>, Problem> {
    let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
    Ok(Some(State { default: default.parse().ok(), addresses }))
}

fn torn<T>() -> Result<T, Problem> {
    Err(Problem("torn".to_owned()))
}

impl Case {
    fn set(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    fn wrote(mut self, change: impl FnOnce(&mut Generated)) -> Self {
        change(&mut self.generated);
        self
    }

    fn server(self, server: &str) -> Self {
        self.set(|settings| settings.server = server.parse().ok())
    }

    fn lb_port(self, port: u16) -> Self {
        self.set(|settings| settings.lb_server_port = port)
    }

    fn node_ip(self, ip: &str) -> Self {
        self.set(|settings| settings.family_like = ip.parse().ok())
    }

    fn kubelet(self, server: &str) -> Self {
        self.wrote(|files| files.kubelet_server = Ok(server.parse().ok()))
    }

    fn backend(mut self, backend: &str) -> Self {
        self.backends.push(backend.parse().unwrap());
        self
    }

    fn decide(&self) -> Result<(Vec<NodePort>, Vec<String>), Problem> {
        ports::decide(&self.settings, &self.generated, &self.backends)
    }
}

/// Each row: the node, its ports, and words from its only note.
#[track_caller]
fn check(table: &[(Case, &[&str], &str)]) {
    for (row, (case, expected, note)) in table.iter().enumerate() {
        let (ports, notes) = case.decide().unwrap();
        assert_eq!(brief(&ports), *expected, "row {row}: {notes:?}");
        assert_eq!(notes.len(), usize::from(!note.is_empty()), "row {row}: {notes:?}");
        assert!(notes.concat().contains(note), "row {row}: {notes:?}");
    }
}

const RKE2_PORTS: &[&str] = &["Api 127.0.0.1:6443 vip:6443", "Supervisor 127.0.0.1:6444 vip:9345"];
const K3S_PORTS: &[&str] = &["Api 127.0.0.1:6444 vip:6443"];
const ETCD_PORTS: &[&str] = &["Etcd 127.0.0.1:2379 vip:2379"];

#[test]
fn each_role_gets_its_balancers_ports_at_first_boot_and_later() {
    check(&[
        (node(Rke2, Agent), RKE2_PORTS, ""),
        (node(Rke2, Agent).kubelet("127.0.0.1:6443"), RKE2_PORTS, ""),
        (etcd_only(Rke2), RKE2_PORTS, ""),
        (etcd_only(Rke2).kubelet("127.0.0.1:6443"), RKE2_PORTS, ""),
        (control_plane_only(Rke2), ETCD_PORTS, ""),
        (control_plane_only(Rke2).kubelet("127.0.0.1:6443"), ETCD_PORTS, ""),
        (node(Rke2, Server), &[], "nothing to do"),
        (node(K3s, Agent), K3S_PORTS, ""),
        (node(K3s, Agent).kubelet("127.0.0.1:6444"), K3S_PORTS, ""),
        (etcd_only(K3s), K3S_PORTS, ""),
        (etcd_only(K3s).kubelet("127.0.0.1:6444"), K3S_PORTS, ""),
        (control_plane_only(K3s), ETCD_PORTS, ""),
        (node(K3s, Server), &[], "nothing to do"),
    ]);
}

#[test]
fn a_port_that_a_real_server_owns_or_will_own_is_left_alone() {
    let apiserver = |files: &mut Generated| files.apiserver_trace = Some("manifest".into());
    let etcd = |files: &mut Generated| files.etcd_trace = Some("manifest".into());
    let old_state = |files: &mut Generated| files.api_state = state("vip:6443", &[]);
    check(&[
        (node(Rke2, Server).kubelet("127.0.0.1:6443").wrote(old_state), &[], "nothing to do"),
        (node(K3s, Server).kubelet("127.0.0.1:6444"), &[], "nothing to do"),
        (node(Rke2, Agent).wrote(apiserver), &[], "an apiserver may still run"),
        (etcd_only(Rke2).wrote(apiserver), &[], "an apiserver may still run"),
        (control_plane_only(Rke2).wrote(etcd), &[], "etcd may still run"),
        (etcd_only(K3s).kubelet("127.0.0.1:6443"), &[], "until k3s restarts"),
        (etcd_only(K3s).kubelet("10.0.0.9:6443"), &[], "until k3s restarts"),
        (node(K3s, Agent).kubelet("127.0.0.1:6443").wrote(old_state), &[], "until k3s restarts"),
        (node(K3s, Agent).server("vip:443").kubelet("127.0.0.1:6443"), &[], "until k3s restarts"),
        (node(K3s, Agent).lb_port(0).kubelet("127.0.0.1:6443"), &[], "until k3s restarts"),
        (node(K3s, Agent).lb_port(6443), &[], "the supervisor may listen"),
        (node(K3s, Agent).server("vip:443").lb_port(6443), &[], "the supervisor may listen"),
        (
            etcd_only(K3s).set(|s| (s.https_port, s.supervisor_port) = (6444, 6444)),
            &[],
            "supervisor",
        ),
        (etcd_only(K3s).lb_port(2379), &[], "etcd may listen"),
        (etcd_only(Rke2).lb_port(9345), &["Api 127.0.0.1:9344 vip:6443"], "the supervisor may"),
        (etcd_only(Rke2).set(|settings| settings.cluster_reset = true), &[], "cluster-reset"),
        (control_plane_only(Rke2).server(""), &[], "2379 is left alone"),
        (control_plane_only(Rke2).set(|s| s.external_datastore = true), &[], "2379 is left alone"),
        (without_balancer("127.0.0.1:6443").backend("a:6443"), &[], "the supervisor may listen"),
    ]);
}

#[test]
fn the_first_etcd_only_server_starts_from_its_own_supervisor() {
    let remembered = |files: &mut Generated| files.supervisor_state = state("a:9345", &["a:9345"]);
    check(&[
        (etcd_only(Rke2).server(""), &["Api 127.0.0.1:6443"], "its own supervisor"),
        (etcd_only(Rke2).server("").wrote(remembered), &["Api 127.0.0.1:6443"], "own supervisor"),
        (etcd_only(Rke2).server("127.0.0.1:9345"), &["Api 127.0.0.1:6443"], "its own supervisor"),
        (etcd_only(K3s).server("").kubelet("127.0.0.1:6444"), &[], "its own supervisor"),
    ]);
}

#[test]
fn ports_and_family_follow_the_settings_until_the_kubeconfig_shows_them() {
    let moved = &["Api 127.0.0.1:6999 vip:6443", "Supervisor 127.0.0.1:7000 vip:9345"];
    let ipv6 = &["Api [::1]:6443 vip:6443", "Supervisor [::1]:6444 vip:9345"];
    let random = &["Api 127.0.0.1:40001 vip:6443"];
    let separate = || node(K3s, Agent).server("vip:9345");
    let api_state = |files: &mut Generated| files.api_state = state("vip:6443", &[]);
    check(&[
        (node(Rke2, Agent).lb_port(7000), moved, ""),
        (node(Rke2, Agent).kubelet("127.0.0.1:6999"), moved, ""),
        (node(Rke2, Agent).lb_port(7000).kubelet("127.0.0.1:6443"), RKE2_PORTS, ""),
        (node(K3s, Agent).lb_port(7000), &["Api 127.0.0.1:7000 vip:6443"], ""),
        (node(Rke2, Agent).lb_port(0), &[], "lb-server-port 0"),
        (node(Rke2, Agent).lb_port(0).kubelet("127.0.0.1:40001"), random, "no file shows its port"),
        (node(K3s, Agent).lb_port(0).kubelet("127.0.0.1:40001"), random, ""),
        (node(Rke2, Agent).node_ip("fd00::9"), ipv6, ""),
        (node(Rke2, Agent).kubelet("[::1]:6443"), ipv6, ""),
        (node(Rke2, Agent).node_ip("fd00::9").kubelet("127.0.0.1:6443"), RKE2_PORTS, ""),
        (node(K3s, Agent).server("[fd00::1]:6443"), &["Api [::1]:6444 [fd00::1]:6443"], ""),
        (control_plane_only(K3s).node_ip("fd00::9"), &["Etcd [::1]:2379 vip:2379"], ""),
        (separate(), &["Api 127.0.0.1:6444 vip:9345"], ""),
        (separate().kubelet("127.0.0.1:6443").wrote(api_state), RKE2_PORTS, ""),
        (
            separate().kubelet("127.0.0.1:6444").wrote(api_state),
            &["Api 127.0.0.1:6444 vip:9345"],
            "",
        ),
        (etcd_only(K3s).server("vip:9345").set(|s| s.supervisor_port = 9345), RKE2_PORTS, ""),
    ]);
}

#[test]
fn servers_come_from_settings_state_and_flags_and_are_never_our_own_listeners() {
    let remembered = |files: &mut Generated| files.supervisor_state = state("vip:9345", &[]);
    let two = &["Api 127.0.0.1:6443 vip:6443 a:6443", "Supervisor 127.0.0.1:6444 vip:9345 a:9345"];
    let local = &["Api 127.0.0.1:6443", "Supervisor 127.0.0.1:6444 localhost:9345"];
    check(&[
        (node(Rke2, Agent).server("").wrote(remembered), RKE2_PORTS, ""),
        (node(Rke2, Agent).backend("a:6443").backend("a:9345").backend("vip:1"), two, ""),
        (node(Rke2, Agent).server("localhost:9345"), local, ""),
        (node(K3s, Agent).server("127.0.0.1:6444"), &["Api 127.0.0.1:6444"], ""),
        (node(K3s, Agent).backend("127.0.0.1:6444"), K3S_PORTS, ""),
        (without_balancer("127.0.0.1:6444").backend("vip:6443"), K3S_PORTS, ""),
        (without_balancer("[::1]:7000").backend("a:443"), &["Api [::1]:7000 a:443"], ""),
        (without_balancer("localhost:6444"), &["Api 127.0.0.1:6444"], "--backend"),
        (without_balancer("vip:6443").backend("a:6443"), &[], "only if `server` is"),
    ]);
}

#[test]
fn a_k3s_registration_address_keeps_its_own_port() {
    let case = node(K3s, Agent)
        .server("vip:443")
        .wrote(|files| files.supervisor_state = state("vip:443", &["vip:443", "10.0.0.1:6443"]));
    let (ports, _) = case.decide().unwrap();
    assert_eq!(brief(&ports), ["Api 127.0.0.1:6444 vip:443"]);
    assert_eq!((ports[0].backend_port, ports[0].supervisor_port), (6443, 6443));
}

#[test]
fn a_torn_generated_file_defers_only_a_decision_that_needs_it() {
    let states =
        |files: &mut Generated| (files.api_state, files.supervisor_state) = (torn(), torn());
    let kubeconfig = |files: &mut Generated| files.kubelet_server = torn();
    check(&[
        (node(Rke2, Agent).kubelet("127.0.0.1:6443").wrote(states), RKE2_PORTS, ""),
        (node(Rke2, Server).wrote(states).wrote(kubeconfig), &[], "nothing to do"),
        (control_plane_only(K3s).wrote(states).wrote(kubeconfig), ETCD_PORTS, ""),
    ]);
    assert_eq!(node(Rke2, Agent).wrote(kubeconfig).decide(), torn());
    assert_eq!(node(Rke2, Agent).server("").wrote(states).decide(), torn());
}

#[test]
fn each_port_has_upstreams_name_state_file_and_certificates() {
    let agent = |name| (format!("agent/{name}"), "agent/server-ca.crt");
    let etcd = ("server/tls/etcd/client".to_owned(), "server/tls/etcd/server-ca.crt");
    for (case, name, directory, probe, watch) in [
        (
            node(Rke2, Agent),
            "rke2-api-server-agent",
            "agent",
            agent("client-kubelet"),
            Some("rke2"),
        ),
        (node(K3s, Agent), "k3s-agent", "agent", agent("client-kubelet"), Some("k3s")),
        (control_plane_only(Rke2), "rke2-etcd-server", "server", etcd, None),
    ] {
        let under = |path: &str| Some(case.settings.data_dir.join(path));
        let files = |(pair, ca): (String, &str)| CredentialFiles {
            ca: under(ca),
            cert: under(&format!("{pair}.crt")),
            key: under(&format!("{pair}.key")),
            ..CredentialFiles::default()
        };
        let port = case.decide().unwrap().0.remove(0);
        assert_eq!(port.name, format!("{name}-load-balancer"));
        assert_eq!(port.upstream_file, under(&format!("{directory}/etc/{}.json", port.name)));
        assert_eq!(port.credentials, files(probe));
        let controller =
            |program| (format!("agent/client-{program}-controller"), "agent/server-ca.crt");
        assert_eq!(port.watch_credentials, watch.map(controller).map(files));
    }
}
