//! Faults on a real control plane in which resetting connections would not help.

use std::thread;
use std::time::{Duration, Instant};

use hawser_rig::kube::{ControlPlane, IDLE_WATCH, Kubelet};
use hawser_rig::{Driver, WAIT_TIMEOUT};

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn nothing_is_reset_when_etcd_stalls_for_every_server() {
    let plane = ControlPlane::start();
    let user = plane.node_user("node");
    let hawser = plane.hawser(Driver::Uring, &user).start();
    let spreading =
        plane.hawser(Driver::Epoll, &user).args(["--balance", "least-connections"]).start();
    plane.wait_until_all_ready(&hawser);
    plane.wait_until_all_ready(&spreading);
    let mut clients = Kubelet::on_each_server(&plane, "spread", spreading.address());
    clients.push(Kubelet::start(&plane, "node", hawser.address()));

    let etcd = &plane.etcd.members[0].daemon;
    let stall = Duration::from_secs(12);
    let start = Instant::now();
    etcd.freeze();
    for instance in [&hawser, &spreading] {
        instance.wait_for_event("the stall to be noticed", WAIT_TIMEOUT, |event| {
            event.is("held") && event.at > start
        });
    }
    thread::sleep(stall.saturating_sub(start.elapsed()));
    etcd.thaw();

    // The servers recover one by one, and the first to recover must not cause the eviction of the
    // others.
    plane.wait_until_all_ready(&spreading);
    thread::sleep(Duration::from_secs(12));
    for client in &clients {
        client.assert_undisturbed();
        assert!(client.renewals().longest_gap_since(start) > stall / 2, "etcd never stalled");
    }
}

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn a_server_that_announces_shutdown_is_avoided_but_finishes_its_requests() {
    let plane = ControlPlane::start();
    let user = plane.node_user("node");
    let hawser = plane.hawser(Driver::Uring, &user).start();
    plane.wait_until_all_ready(&hawser);
    let kubelet = Kubelet::start(&plane, "node", hawser.address());
    // The request outlasts the shutdown announcement and any premature eviction, but ends before
    // the drain does.
    let request = format!("{IDLE_WATCH}&timeoutSeconds=15");
    let in_flight = plane.connect(&user, hawser.address()).begin(&request).unwrap();
    let leaving = plane.server_with(in_flight.server_certificate());
    assert_eq!(kubelet.connected_to(), Some(leaving), "one host name, so one server");

    plane.servers[leaving].daemon.terminate();
    hawser.wait_for_state(plane.servers[leaving].address(), "leaving", WAIT_TIMEOUT);
    for _ in 0..20 {
        assert_ne!(plane.server_behind(hawser.address()), leaving);
    }
    assert!(in_flight.finish().expect("the request was cut").contains("ADDED"));
    kubelet.assert_undisturbed();
}
