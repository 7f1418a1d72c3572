//! Which credentials a node's probes use, and how the verdicts on one port affect another.

use std::time::Duration;

use hawser_e2e::HawserExt;
use hawser_rig::{WAIT_TIMEOUT, wait_until};

use crate::common::node::{K3S_AGENT, Node, RKE2_AGENT};
use crate::common::server_host::TOKEN;

const API: &str = "127.0.0.1:6443";

#[test]
#[ignore = "needs root, ip and nft"]
fn certificates_that_appear_later_are_used_and_the_join_token_never_is() {
    for (program, routes) in [("rke2", RKE2_AGENT), ("k3s", K3S_AGENT)] {
        let node = Node::new(program);
        node.enable("agent");
        node.configure("JOIN\ntoken-file: /etc/token");
        node.write("/etc/token", TOKEN);
        node.write_data("server/token", TOKEN);
        let variable = format!("{}_TOKEN={TOKEN}", program.to_uppercase());
        node.write(&format!("/etc/default/{program}-agent"), &variable);
        let hawser = node.start("");
        node.assert_only_ever(&hawser, routes);
        let mut session = node.session(routes[0].0);

        node.write_certificates();
        let first = &node.servers[0];
        let probed = [(&first.apiserver, "/readyz"), (&first.supervisor, "/v1-rke2/readyz")];
        for (server, path) in &probed[..routes.len()] {
            wait_until(&format!("{path} to be asked as the kubelet"), WAIT_TIMEOUT, || {
                let seen = server.recorded();
                let mut requests = seen.requests_for(path).into_iter();
                requests.any(|r| r.client_certificate.as_ref() == Some(node.pki.client.der()))
            });
            hawser.wait_until_ready([*server]);
        }
        session.assert_works();

        assert_eq!(hawser.stop().code(), Some(0));
        let servers = [&first.apiserver, &first.supervisor, &first.etcd];
        for request in servers.iter().flat_map(|server| server.recorded().requests) {
            assert_eq!(request.header("authorization"), None, "{request:?}");
            assert!(!format!("{request:?}").contains("join-secret"), "{request:?}");
            assert!(!request.path.ends_with("/connect"), "the tunnel is the agent's");
        }
        assert!(!format!("{:?}", hawser.events()).contains("join-secret"));
    }
}

#[test]
#[ignore = "needs root, ip and nft"]
fn the_probe_interval_applies_to_a_node_and_supervisors_without_a_client_are_probed_seldom() {
    let node = Node::new("rke2");
    node.enable("agent");
    node.configure("JOIN");
    node.write_files_of_earlier_run(API);
    let _hawser = node.start("--probe-interval 100ms");

    let pings = || node.servers.iter().map(|s| s.apiserver.recorded().pings).sum::<usize>();
    // The default interval takes 50 s for these.
    wait_until("sixty heartbeats", WAIT_TIMEOUT, || pings() >= 60);
    for server in &node.servers {
        let requests = server.supervisor.recorded().requests.len();
        assert!(requests < pings() / 2, "{requests} requests");
    }
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_host_whose_supervisor_is_down_ranks_lower_for_the_api_and_keeps_its_connections() {
    let mut node = Node::new("rke2");
    node.enable("agent");
    node.configure("JOIN");
    node.write_files_of_earlier_run(API);
    let hawser = node.start("");
    hawser.wait_until_ready(node.servers.iter().flat_map(|s| [&s.apiserver, &s.supervisor]));
    let session = node.session(API);
    let used = if session.backend == node.servers[1].apiserver.address { 1 } else { 0 };
    let preferred = session.backend;
    let other = node.servers[1 - used].apiserver.address;
    let request_loop = session.request_in_background();

    node.servers[used].supervisor.kill();
    wait_until("new connections to avoid that host", WAIT_TIMEOUT, || {
        node.session(API).backend == other
    });
    // This outlasts the 30 s after which a draining backend's connections are reset.
    hawser.assert_no_resets_for(Duration::from_secs(35));
    assert_eq!(node.session(API).backend, other);
    request_loop.stop().expect("the connection survives");

    // The lower-ranked server is still preferred to a server that is down.
    node.servers[1 - used].apiserver.kill();
    assert_eq!(node.session(API).backend, preferred);
}
