//! One etcd member becomes a cluster of its own, while the other two keep their quorum.

use hawser_e2e::HawserExt;
use hawser_rig::kube::Etcd;
use hawser_rig::{Driver, Hawser, Https, Network, WAIT_TIMEOUT, wait_until};

fn only_the_lone_member_is_used(keeps_data: bool, words: &str) {
    let network = Network::new();
    let hosts = [network.host(), network.host(), network.host()];
    let mut etcd = Etcd::start(&hosts, Etcd::DEFAULT_ELECTION_TIMEOUT);
    let addresses: Vec<_> = etcd.members.iter().map(|member| member.address()).collect();
    let node = network.host();
    let hawser = Hawser::builder(Driver::Uring)
        .in_host(&node)
        .args(["--probe", "etcd", "--discover", "--balance", "least-connections"])
        .arg("--ca")
        .arg(etcd.ca.path())
        .arg("--cert")
        .arg(&etcd.client.cert_path)
        .arg("--key")
        .arg(&etcd.client.key_path)
        .backends([addresses[0]])
        .start();
    for &address in &addresses {
        hawser.wait_for_state(address, "ready", WAIT_TIMEOUT);
    }
    let tls = etcd.tls.clone();
    let connect = || Https::connect(&node, hawser.address(), &tls);
    let mut established = Vec::new();
    wait_until("a connection to the second member", WAIT_TIMEOUT, || {
        established.push(connect().unwrap());
        etcd.member_with(established.last().unwrap().server_certificate()) == 1
    });
    assert!(hawser.events_named("etcd_split").is_empty());

    etcd.restart_alone(0, keeps_data);

    let split = hawser.wait_for_event("the warning", 2 * WAIT_TIMEOUT, |e| e.is("etcd_split"));
    let (used, unused) = split.text("reason").split_once(", and not ").unwrap();
    assert!(used.contains(&addresses[0].to_string()) && unused.starts_with(words), "{split:?}");
    hawser.wait_for_eviction(addresses[1]);
    hawser.wait_for_state(addresses[2], "not-ready", WAIT_TIMEOUT);
    let connections = [(); 6].map(|()| connect().unwrap());
    assert!(connections.iter().all(|c| etcd.member_with(c.server_certificate()) == 0));

    drop(etcd.members.remove(0));
    assert!(connect().is_err(), "a discarded member was used as a last resort");
}

#[test]
#[ignore = "needs root and etcd"]
fn a_restored_member_is_told_apart_by_its_cluster_id() {
    only_the_lone_member_is_used(false, "cluster ");
}

#[test]
#[ignore = "needs root and etcd"]
fn a_reset_member_that_keeps_the_cluster_id_is_told_apart_by_its_member_list() {
    only_the_lone_member_is_used(true, "the former members");
}
