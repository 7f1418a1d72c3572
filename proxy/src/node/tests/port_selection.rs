//! Tables of settings and runtime files, with the ports that are selected for each.

use hawser_health::CredentialFiles;
use hawser_net::Target;

use super::fake_node::{sentences, summarize};
use crate::node::Distribution::{self, K3s, Rke2};
use crate::node::NodeRole::{self, Agent, Server};
use crate::node::error::NodeError;
use crate::node::origin::Origin;
use crate::node::port_selection::{self, PortSelection};
use crate::node::runtime_files::{BuiltinLbState, RuntimeFiles};
use crate::node::settings::NodeSettings;

struct Case {
    settings: NodeSettings,
    files: RuntimeFiles,
    backends: Vec<Target>,
}

/// A node at first boot that joins through the host `vip`.
fn node(distribution: Distribution, role: NodeRole) -> Case {
    let defaults = NodeSettings::defaults(distribution, role);
    let server = Some(Target::Name("vip".to_owned(), defaults.supervisor_port));
    let files = RuntimeFiles {
        kubelet_server: Ok(None),
        supervisor_lb: None,
        api_lb: None,
        apiserver_marker: None,
        etcd_marker: None,
    };
    Case { settings: NodeSettings { server, ..defaults }, files, backends: Vec::new() }
}

fn etcd_only(distribution: Distribution) -> Case {
    node(distribution, Server).with_settings(|settings| settings.disable_apiserver = true)
}

fn control_plane_only(distribution: Distribution) -> Case {
    node(distribution, Server).with_settings(|settings| settings.disable_etcd = true)
}

fn without_balancer(server: &str) -> Case {
    node(K3s, Agent).server(server).with_settings(|settings| settings.disable_apiserver_lb = true)
}

fn state(default: &str, addresses: &[&str]) -> Option<BuiltinLbState> {
    let servers = addresses.iter().map(|address| address.parse().unwrap()).collect();
    Some(BuiltinLbState { default_server: default.parse().ok(), servers })
}

fn incomplete<T>() -> Result<T, NodeError> {
    Err(NodeError::Incomplete(Origin::File("file".into())))
}

impl Case {
    fn with_settings(mut self, change: impl FnOnce(&mut NodeSettings)) -> Self {
        change(&mut self.settings);
        self
    }

    fn with_files(mut self, change: impl FnOnce(&mut RuntimeFiles)) -> Self {
        change(&mut self.files);
        self
    }

    fn server(self, server: &str) -> Self {
        self.with_settings(|settings| settings.server = server.parse().ok())
    }

    fn lb_port(self, port: u16) -> Self {
        self.with_settings(|settings| settings.lb_server_port = port)
    }

    fn kubelet(self, server: &str) -> Self {
        self.with_files(|files| files.kubelet_server = Ok(server.parse().ok()))
    }

    fn backend(mut self, backend: &str) -> Self {
        self.backends.push(backend.parse().unwrap());
        self
    }

    fn select(&self) -> Result<PortSelection, NodeError> {
        port_selection::select(&self.settings, &self.files, &self.backends)
    }
}

/// Each row has a node, its expected ports, and a part of its only note, or "" for no note.
#[track_caller]
fn check(table: &[(Case, &[&str], &str)]) {
    for (row, (case, expected, note)) in table.iter().enumerate() {
        let PortSelection { ports, notes } = case.select().unwrap();
        let notes = sentences(&notes);
        assert_eq!(summarize(&ports), *expected, "row {row}: {notes:?}");
        assert_eq!(notes.len(), usize::from(!note.is_empty()), "row {row}: {notes:?}");
        assert!(notes.concat().contains(note), "row {row}: {notes:?}");
    }
}

const RKE2_PORTS: &[&str] = &["Api localhost:6443 vip:6443", "Supervisor localhost:6444 vip:9345"];
const K3S_PORTS: &[&str] = &["Api localhost:6444 vip:6443"];
const ETCD_PORTS: &[&str] = &["Etcd localhost:2379 vip:2379"];

#[test]
fn each_role_gets_its_balancers_ports_at_first_boot_and_later() {
    check(&[
        (node(Rke2, Agent), RKE2_PORTS, ""),
        (node(Rke2, Agent).kubelet("127.0.0.1:6443"), RKE2_PORTS, ""),
        (etcd_only(Rke2), &RKE2_PORTS[..1], "its own supervisor"),
        (etcd_only(Rke2).kubelet("127.0.0.1:6443"), &RKE2_PORTS[..1], "its own supervisor"),
        (control_plane_only(Rke2), ETCD_PORTS, ""),
        (control_plane_only(Rke2).kubelet("127.0.0.1:6443"), ETCD_PORTS, ""),
        (node(Rke2, Server), &[], "nothing to do"),
        (node(K3s, Agent), K3S_PORTS, ""),
        (node(K3s, Agent).kubelet("127.0.0.1:6444"), K3S_PORTS, ""),
        (etcd_only(K3s), &[], "the API shares that port"),
        (etcd_only(K3s).kubelet("127.0.0.1:6444"), &[], "the API shares that port"),
        (control_plane_only(K3s), ETCD_PORTS, ""),
        (node(K3s, Server), &[], "nothing to do"),
    ]);
}

#[test]
fn a_port_that_a_real_server_owns_or_will_own_is_left_alone() {
    let apiserver = |files: &mut RuntimeFiles| files.apiserver_marker = Some("manifest".into());
    let etcd = |files: &mut RuntimeFiles| files.etcd_marker = Some("manifest".into());
    let old_state = |files: &mut RuntimeFiles| files.api_lb = state("vip:6443", &[]);
    check(&[
        (node(Rke2, Server).kubelet("127.0.0.1:6443").with_files(old_state), &[], "nothing to do"),
        (node(K3s, Server).kubelet("127.0.0.1:6444"), &[], "nothing to do"),
        (node(Rke2, Agent).with_files(apiserver), &[], "an apiserver may still run"),
        (etcd_only(Rke2).with_files(apiserver), &[], "an apiserver may still run"),
        (control_plane_only(Rke2).with_files(etcd), &[], "etcd may still run"),
        (etcd_only(K3s).kubelet("127.0.0.1:6443"), &[], "its own supervisor"),
        (node(K3s, Agent).kubelet("10.0.0.9:6443"), &[], "restart k3s"),
        (
            node(K3s, Agent).kubelet("127.0.0.1:6443").with_files(old_state),
            &[],
            "until k3s restarts",
        ),
        (node(K3s, Agent).server("vip:443").kubelet("127.0.0.1:6443"), &[], "until k3s restarts"),
        (node(K3s, Agent).lb_port(0).kubelet("127.0.0.1:6443"), &[], "until k3s restarts"),
        (node(K3s, Agent).lb_port(6443), &[], "the supervisor may listen"),
        (node(K3s, Agent).server("vip:443").lb_port(6443), &[], "the supervisor may listen"),
        (
            etcd_only(K3s).with_settings(|settings| {
                settings.https_port = 6444;
                settings.supervisor_port = 6444;
            }),
            &[],
            "supervisor",
        ),
        (node(K3s, Agent).lb_port(6443).kubelet("127.0.0.1:6443"), &[], "the supervisor may"),
        (etcd_only(Rke2).lb_port(9345), &["Api localhost:9344 vip:6443"], "own supervisor"),
        (
            etcd_only(Rke2).with_settings(|settings| settings.cluster_reset = true),
            &[],
            "cluster-reset",
        ),
        (control_plane_only(Rke2).server(""), &[], "2379 is left alone"),
        (
            control_plane_only(Rke2).with_settings(|settings| settings.external_datastore = true),
            &[],
            "2379 is left alone",
        ),
        (without_balancer("127.0.0.1:6443").backend("a:6443"), &[], "the supervisor may listen"),
    ]);
}

#[test]
fn every_etcd_only_server_starts_from_its_own_supervisor() {
    let remembered = |files: &mut RuntimeFiles| files.supervisor_lb = state("a:9345", &["a:9345"]);
    check(&[
        (etcd_only(Rke2).server(""), &["Api localhost:6443"], "its own supervisor"),
        (
            etcd_only(Rke2).server("").with_files(remembered),
            &["Api localhost:6443"],
            "own supervisor",
        ),
        (etcd_only(Rke2).server("127.0.0.1:9345"), &["Api localhost:6443"], "its own supervisor"),
        (etcd_only(K3s).server("").kubelet("127.0.0.1:6444"), &[], "its own supervisor"),
    ]);
}

#[test]
fn ports_follow_the_settings_until_the_kubeconfig_shows_them() {
    let moved = &["Api localhost:6999 vip:6443", "Supervisor localhost:7000 vip:9345"];
    let random = &["Api 127.0.0.1:40001 vip:6443"];
    let separate = || node(K3s, Agent).server("vip:9345");
    let api_lb = |files: &mut RuntimeFiles| files.api_lb = state("vip:6443", &[]);
    check(&[
        (node(Rke2, Agent).lb_port(7000), moved, ""),
        (node(Rke2, Agent).kubelet("127.0.0.1:6999"), moved, ""),
        (node(Rke2, Agent).lb_port(7000).kubelet("127.0.0.1:6443"), RKE2_PORTS, ""),
        (node(K3s, Agent).lb_port(7000), &["Api localhost:7000 vip:6443"], ""),
        (node(Rke2, Agent).lb_port(0), &[], "lb-server-port 0"),
        (node(Rke2, Agent).lb_port(0).kubelet("127.0.0.1:40001"), random, "no file shows its port"),
        (node(K3s, Agent).lb_port(0).kubelet("127.0.0.1:40001"), random, ""),
        (node(Rke2, Agent).kubelet("[::1]:6443"), RKE2_PORTS, ""),
        (node(K3s, Agent).server("[fd00::1]:6443"), &["Api localhost:6444 [fd00::1]:6443"], ""),
        (separate(), &["Api localhost:6444 vip:9345"], ""),
        (separate().kubelet("127.0.0.1:6443").with_files(api_lb), RKE2_PORTS, ""),
        (
            separate().kubelet("127.0.0.1:6444").with_files(api_lb),
            &["Api localhost:6444 vip:9345"],
            "",
        ),
        (
            etcd_only(K3s)
                .server("vip:9345")
                .with_settings(|settings| settings.supervisor_port = 9345),
            &RKE2_PORTS[..1],
            "its own supervisor",
        ),
    ]);
}

#[test]
fn servers_come_from_settings_state_and_flags_and_are_never_hawsers_own_listeners() {
    let remembered = |files: &mut RuntimeFiles| files.supervisor_lb = state("vip:9345", &[]);
    let two = &["Api localhost:6443 vip:6443 a:6443", "Supervisor localhost:6444 vip:9345 a:9345"];
    let local = &["Api localhost:6443", "Supervisor localhost:6444 localhost:9345"];
    check(&[
        (node(Rke2, Agent).server("").with_files(remembered), RKE2_PORTS, ""),
        (node(Rke2, Agent).backend("a:6443").backend("a:9345").backend("vip:1"), two, ""),
        (node(Rke2, Agent).server("localhost:9345"), local, ""),
        (node(K3s, Agent).server("127.0.0.1:6444"), &["Api localhost:6444"], ""),
        (node(K3s, Agent).backend("127.0.0.1:6444").backend("[::1]:6444"), K3S_PORTS, ""),
        (without_balancer("127.0.0.2:7000").backend("a:443"), &["Api 127.0.0.2:7000 a:443"], ""),
        (without_balancer("127.0.0.1:6444").backend("vip:6443"), K3S_PORTS, ""),
        (without_balancer("[::1]:7000").backend("a:443"), &["Api localhost:7000 a:443"], ""),
        (without_balancer("localhost:6444"), &["Api localhost:6444"], "--backend"),
        (without_balancer("vip:6443").backend("a:6443"), &[], "only if `server` is"),
    ]);
}

#[test]
fn a_k3s_registration_address_keeps_its_own_port() {
    let case = node(K3s, Agent)
        .server("vip:443")
        .with_files(|files| files.supervisor_lb = state("vip:443", &["vip:443", "10.0.0.1:6443"]));
    let ports = case.select().unwrap().ports;
    assert_eq!(summarize(&ports), ["Api localhost:6444 vip:443"]);
    assert_eq!((ports[0].backend_port, ports[0].supervisor_port), (6443, 6443));
}

#[test]
fn a_damaged_hint_keeps_hawser_off_no_port_that_the_settings_give() {
    let states = |files: &mut RuntimeFiles| {
        files.api_lb = Some(BuiltinLbState::default());
        files.supervisor_lb = Some(BuiltinLbState::default());
    };
    let kubeconfig = |files: &mut RuntimeFiles| files.kubelet_server = incomplete();
    let separate = || node(K3s, Agent).server("vip:9345").with_files(states);
    check(&[
        (node(Rke2, Agent).kubelet("127.0.0.1:6443").with_files(states), RKE2_PORTS, ""),
        (node(K3s, Agent).kubelet("127.0.0.1:6444").with_files(states), K3S_PORTS, ""),
        (node(K3s, Agent).server("").with_files(states), &["Api localhost:6444"], ""),
        (separate().kubelet("127.0.0.1:6443"), RKE2_PORTS, ""),
        (separate().with_files(kubeconfig), RKE2_PORTS, "it is incomplete"),
        (node(Rke2, Agent).with_files(kubeconfig), RKE2_PORTS, "it is incomplete"),
        (node(K3s, Agent).with_files(states).with_files(kubeconfig), K3S_PORTS, "incomplete"),
        (node(Rke2, Server).with_files(states).with_files(kubeconfig), &[], "nothing to do"),
        (control_plane_only(K3s).with_files(states).with_files(kubeconfig), ETCD_PORTS, ""),
    ]);
    assert_eq!(node(Rke2, Agent).lb_port(0).with_files(kubeconfig).select(), incomplete());
}

#[test]
fn only_a_port_that_should_be_held_and_is_not_is_a_problem() {
    let apiserver = |files: &mut RuntimeFiles| files.apiserver_marker = Some("manifest".into());
    let kubeconfig = |files: &mut RuntimeFiles| files.kubelet_server = incomplete();
    for (case, remedy) in [
        (node(Rke2, Server), None),
        (etcd_only(Rke2), None),
        (etcd_only(K3s), None),
        (etcd_only(Rke2).with_settings(|settings| settings.cluster_reset = true), None),
        (etcd_only(Rke2).with_files(apiserver), None),
        (control_plane_only(Rke2).server(""), None),
        (node(K3s, Agent).lb_port(0), None),
        (node(K3s, Agent).with_files(kubeconfig), None),
        (node(Rke2, Agent).lb_port(0).kubelet("127.0.0.1:40001"), Some("; remove lb-server-port")),
        (node(K3s, Agent).lb_port(6443), Some("; move the balancer")),
        (etcd_only(Rke2).lb_port(2380), Some("etcd may listen on that port; move the balancer")),
        (node(K3s, Agent).kubelet("10.0.0.1:6443"), Some("; restart k3s")),
        (without_balancer("vip:6443"), Some("; remove disable-apiserver-lb")),
        (without_balancer("localhost:6444"), Some("; give some with --backend")),
    ] {
        let note = case.select().unwrap().notes.pop().unwrap();
        assert_eq!(note.problem().is_some(), remedy.is_some(), "{note}");
        if let (Some(problem), Some(remedy)) = (note.problem(), remedy) {
            assert!(problem.to_string().contains(remedy), "{problem}");
        }
    }
}

#[test]
fn each_port_has_the_builtin_balancers_name_state_file_and_certificates() {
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
        let port = case.select().unwrap().ports.remove(0);
        assert_eq!(port.name, format!("{name}-load-balancer"));
        assert_eq!(
            port.builtin_lb_state_file,
            under(&format!("{directory}/etc/{}.json", port.name))
        );
        assert_eq!(port.credentials, files(probe));
        let controller =
            |program| (format!("agent/client-{program}-controller"), "agent/server-ca.crt");
        assert_eq!(port.watch_credentials, watch.map(controller).map(files));
    }
}
