//! One RKE2 agent from its first boot on, with real apiservers and scripted supervisors.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hawser_e2e::{BuiltinBalancer, Ending, Pki, Role, Server, Session};
use hawser_rig::kube::{Apiserver, ControlPlane, Fault, Kubelet};
use hawser_rig::{Hawser, Https, Validity, WAIT_TIMEOUT, run, wait_until};

use crate::helpers::{user_allowed, while_ready};
use crate::rke2_node::{Rke2Node, SUPERVISOR_PORT, loopback};
use crate::server_lists::{self, List};

const API: &str = "rke2-api-server-agent-load-balancer";
const SUPERVISOR: &str = "rke2-agent-load-balancer";
const API_LISTENER: u16 = 6443;
const SUPERVISOR_LISTENER: u16 = 6444;

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn an_agent_boots_from_nothing_follows_the_servers_and_survives_losing_one() {
    let mut agent = Agent::first_boot();
    agent.joins_through_the_configured_server();
    let kubeconfig = agent.receives_its_certificates();
    agent.follows([0, 1, 2]);
    // The built-in balancer has served the join, and must get no connection from now on.
    let accepted_for_the_join = agent.builtin.each_ref().map(BuiltinBalancer::accepted);
    agent.runs_kubectl(&kubeconfig);

    let start_kubelet = || Kubelet::start(&agent.plane, "worker", loopback(API_LISTENER));
    let kubelet = agent.while_all_ready(start_kubelet);
    let in_use = kubelet.connected_to().unwrap();
    let others = [1, 2].map(|offset| (in_use + offset) % 3);
    agent.avoids_a_host_without_its_supervisor(in_use);
    kubelet.assert_undisturbed();

    let mut session = agent.while_all_ready(|| agent.session());
    assert_eq!(session.backend, agent.supervisors[in_use].address, "the services disagree");
    agent.plane.servers[in_use].inject_fault(Fault::PowerOff);
    kubelet.wait_until_served_by_other_than(in_use);
    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
    assert_ne!(agent.session().backend, session.backend);
    agent.runs_kubectl(&kubeconfig);
    agent.follows(others);
    assert_eq!(kubelet.resets(), 1);
    assert_eq!(agent.builtin.each_ref().map(BuiltinBalancer::accepted), accepted_for_the_join);

    assert!(agent.hawser.stop().success());
    // The built-in balancer may first have to wait for a dial to the dead server to time out.
    wait_until("the built-in balancer to serve", WAIT_TIMEOUT, || {
        kubelet.resets() == 2 && kubelet.served_by().is_some()
    });
}

struct Agent {
    hawser: Hawser,
    builtin: [BuiltinBalancer; 2],
    node: Rke2Node,
    supervisors: Vec<Server>,
    plane: ControlPlane,
}

impl Agent {
    fn first_boot() -> Self {
        let plane = ControlPlane::start();
        let supervisors: Vec<_> = plane.servers.iter().map(|s| supervisor(&plane, s)).collect();
        let node = Rke2Node::joining(&plane.node, &plane.servers[0].host, "node-name: worker");
        let hawser = node.hawser("agent", &[API_LISTENER, SUPERVISOR_LISTENER]);
        let builtin = [
            node.builtin_balancer(API_LISTENER, &plane.addresses()),
            node.builtin_balancer(SUPERVISOR_LISTENER, &[supervisors[0].address]),
        ];
        Self { hawser, builtin, node, supervisors, plane }
    }

    fn joins_through_the_configured_server(&self) {
        let Self { plane, hawser, .. } = self;
        let anonymous = Arc::new(plane.ca.client_config(None));
        let joining = Https::connect(&plane.node, loopback(SUPERVISOR_LISTENER), &anonymous);
        assert_eq!(joining.unwrap().get("/cacerts").unwrap().body, plane.ca.pem());
        assert_eq!(self.session().backend, self.supervisors[0].address);
        assert_eq!(plane.server_behind(loopback(API_LISTENER)), 0);
        assert!(hawser.events_named("discovered").is_empty());
    }

    /// Returns the kubelet's kubeconfig.
    fn receives_its_certificates(&self) -> PathBuf {
        let Self { plane, node, .. } = self;
        let controller =
            user_allowed(plane, "system:rke2-controller", "get,list,watch", "endpoints");
        let kubelet = plane.node_user("worker");
        let ca = node.generate("agent/server-ca.crt", &plane.ca.pem());
        node.generate_pair("agent/client-kubelet", &kubelet.identity);
        node.generate_pair("agent/client-rke2-controller", &controller.identity);
        let file = |name| ca.with_file_name(name).display().to_string();
        let kubeconfig = Pki::kubeconfig(
            loopback(API_LISTENER),
            &[format!("certificate-authority: {}", ca.display())],
            &[
                format!("client-certificate: {}", file("client-kubelet.crt")),
                format!("client-key: {}", file("client-kubelet.key")),
            ],
        );
        node.generate("agent/kubelet.kubeconfig", &kubeconfig)
    }

    fn follows<const N: usize>(&self, servers: [usize; N]) {
        let supervisors: List = servers.map(|server| self.supervisors[server].address).into();
        for (service, port, list) in [
            (API, API_LISTENER, server_lists::of(&self.plane, servers)),
            (SUPERVISOR, SUPERVISOR_LISTENER, supervisors),
        ] {
            server_lists::wait_until_in_use(&self.hawser, service, &list);
            server_lists::wait_until_saved(&self.node.state_dir(), service, port, &list);
        }
    }

    fn runs_kubectl(&self, kubeconfig: &Path) {
        let mut kubectl = self.plane.node.command("kubectl");
        kubectl.arg("--kubeconfig").arg(kubeconfig).env("HOME", kubeconfig.parent().unwrap());
        let services = run(kubectl.args(["get", "services", "--output=name"]));
        assert_eq!(services, "service/kubernetes\n");
    }

    fn avoids_a_host_without_its_supervisor(&mut self, server: usize) {
        let is_chosen = |agent: &Self| {
            let choice = || agent.plane.server_behind(loopback(API_LISTENER));
            while_ready(&agent.hawser, &server_lists::of(&agent.plane, 0..3), choice) == server
        };
        self.supervisors[server].kill();
        wait_until("new API connections to go elsewhere", WAIT_TIMEOUT, || !is_chosen(self));
        self.plane.servers[server].host.enter(|| self.supervisors[server].listen());
        wait_until("new API connections to come back", WAIT_TIMEOUT, || is_chosen(self));
    }

    fn while_all_ready<T>(&self, observe: impl FnMut() -> T) -> T {
        let supervisors = self.supervisors.iter().map(|supervisor| supervisor.address);
        while_ready(&self.hawser, &supervisors.chain(self.plane.addresses()).collect(), observe)
    }

    fn session(&self) -> Session {
        self.plane.node.enter(|| Session::open(loopback(SUPERVISOR_LISTENER)))
    }
}

fn supervisor(plane: &ControlPlane, Apiserver { host, .. }: &Apiserver) -> Server {
    let ca_bundle = plane.ca.pem();
    let authorization = "Basic bm9kZTp0b2tlbg==".to_owned();
    let server = host.enter(|| Server::start_at(host.address(SUPERVISOR_PORT)));
    let identity = plane.ca.server(&[&host.ip().to_string(), "127.0.0.1"], Validity::current());
    server.set_tls(Arc::new(identity.server_config(Some(&plane.ca))));
    server.with_role(Role::Supervisor { program: "rke2", ca_bundle, authorization })
}
