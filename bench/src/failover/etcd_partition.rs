//! Measures how long a busy apiserver stays on an etcd member that is cut off from its peers.
//!
//! The apiserver reaches etcd through hawser, as on an RKE2 server that has no member of its own.

use std::net::{Ipv4Addr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use hawser_rig::kube::{ControlPlane, Etcd, Kubelet};
use hawser_rig::{Driver, Hawser, Host, Https, Network, WAIT_TIMEOUT};

use super::contender::Contender;
use super::gaps::{READINESS_PERIOD, warm_up};
use super::report::Report;

pub(super) fn measure(report: &mut Report, rounds: u32) {
    let network = Network::new();
    let members = [network.host(), network.host(), network.host()];
    let etcd = Etcd::start(&members, Etcd::DEFAULT_ELECTION_TIMEOUT);
    let host = network.host();
    let listener = SocketAddr::from((Ipv4Addr::LOCALHOST, Etcd::CLIENT_PORT));
    let mut plane = ControlPlane::without_servers(network, etcd);
    let server = plane.add_server(host.clone(), listener, &[]);

    for _ in 0..rounds {
        let hawser = start_hawser(&plane.etcd, &host, listener);
        plane.wait_for_server(server);
        let client = Kubelet::start(&plane, "node", plane.servers[server].address());
        let connection = Https::connect(&host, listener, &plane.etcd.tls).expect("reach etcd");
        let in_use = plane.etcd.member_with(connection.server_certificate());
        drop(connection);
        warm_up(READINESS_PERIOD);

        let role = if plane.etcd.leader() == in_use { "leader" } else { "follower" };
        let member = &plane.etcd.members[in_use];
        let start = Instant::now();
        member.host.reject_incoming(Etcd::PEER_PORT);
        member.host.reject_outgoing(Etcd::PEER_PORT);
        let eviction = hawser.wait_for_event("the member to be left", 2 * WAIT_TIMEOUT, |event| {
            event.is_about("evicted", member.address()) && event.at > start
        });
        client.wait_until_served_since(Instant::now());
        let mut add = |what: &str, time: Duration| {
            let name = format!("{what} a cut-off etcd {role}");
            report.add(&name, "s", Contender::Hawser, time.as_secs_f64());
        };
        add("Busy apiserver reset after", eviction.at - start);
        add("Requests cut off by", client.renewals().longest_gap_since(start));
        member.host.heal();
        // A member that returns with a higher term forces an election.
        thread::sleep(2 * Etcd::DEFAULT_ELECTION_TIMEOUT);
    }
}

fn start_hawser(etcd: &Etcd, host: &Host, listener: SocketAddr) -> Hawser {
    let hawser = Hawser::builder(Driver::Uring)
        .in_host(host)
        .args(["--probe", "etcd", "--listen", &listener.to_string()])
        .arg("--ca")
        .arg(etcd.ca.path())
        .arg("--cert")
        .arg(&etcd.client.cert_path)
        .arg("--key")
        .arg(&etcd.client.key_path)
        .backends(etcd.members.iter().map(|member| member.address()))
        .start();
    for member in &etcd.members {
        hawser.wait_for_state(member.address(), "ready", 2 * WAIT_TIMEOUT);
    }
    hawser
}
