//! One of three real apiservers stops serving, and its clients must move.

use std::array;
use std::io::ErrorKind;
use std::time::Instant;

use hawser_rig::kube::{ControlPlane, Fault, IDLE_WATCH, Kubelet};
use hawser_rig::{Driver, WAIT_TIMEOUT};

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn clients_of_a_killed_frozen_or_powered_off_server_move_and_no_others_do() {
    let mut plane = ControlPlane::start();
    let user = plane.node_user("node");
    for fault in [Fault::Crash, Fault::Freeze, Fault::PowerOff] {
        let hawser =
            plane.hawser(Driver::Uring, &user).args(["--listen", "127.0.0.1:6443"]).start();
        // Affinity keeps a node on one server, so clients on the healthy servers need another
        // balancing mode.
        let spreading = [Driver::Uring, Driver::Epoll].map(|driver| {
            plane.hawser(driver, &user).args(["--balance", "least-connections"]).start()
        });
        for instance in spreading.iter().chain([&hawser]) {
            plane.wait_until_all_ready(instance);
        }
        let spread = spreading.each_ref().map(|instance| {
            Kubelet::on_each_server(
                &plane,
                &format!("spread-{}", instance.id()),
                instance.address(),
            )
        });
        let kubelet = Kubelet::start(&plane, "node", hawser.address());
        let victim = kubelet.connected_to().unwrap();

        let start = Instant::now();
        plane.servers[victim].inject_fault(fault);
        kubelet.wait_until_served_by_other_than(victim);
        println!("{fault:?}: cut off for {:.2?}", kubelet.renewals().longest_gap_since(start));
        for clients in &spread {
            clients[victim].wait_until_served_by_other_than(victim);
        }

        plane.repair(victim);
        for (server, client) in spread.iter().flat_map(|clients| clients.iter().enumerate()) {
            if server != victim {
                client.assert_undisturbed();
            }
        }
        hawser.wait_for_state(plane.servers[victim].address(), "ready", 3 * WAIT_TIMEOUT);
        assert_ne!(
            kubelet.wait_until_served_since(Instant::now()),
            victim,
            "recovery moved it back"
        );
        assert_eq!(kubelet.resets(), 1);
    }
}

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn a_zombie_apiserver_loses_its_busy_clients_and_its_idle_watches() {
    let plane = ControlPlane::start();
    let user = plane.node_user("node");
    // There are two instances, so that the busy client's unanswered bytes give no hint to the
    // instance that carries the idle watch.
    let [busy, idle] = array::from_fn(|_| plane.hawser(Driver::Uring, &user).start());
    plane.wait_until_all_ready(&busy);
    plane.wait_until_all_ready(&idle);
    let kubelet = Kubelet::start(&plane, "node", busy.address());
    let watch = plane.connect(&user, idle.address()).begin(IDLE_WATCH).unwrap();
    let zombie = plane.server_with(watch.server_certificate());
    assert_eq!(kubelet.connected_to(), Some(zombie), "one host name, so one server");

    let start = Instant::now();
    plane.servers[zombie].inject_fault(Fault::LostEtcd);
    kubelet.wait_until_served_by_other_than(zombie);
    println!("the busy client was cut off for {:.2?}", kubelet.renewals().longest_gap_since(start));
    let error = watch.finish().expect_err("the server ended the watch");
    assert_ne!(error.kind(), ErrorKind::TimedOut, "the idle watch was left on the zombie");
    println!("the idle watch was reset after {:.2?}", start.elapsed());

    assert_ne!(plane.server_behind(idle.address()), zombie);
    let evictions = [&busy, &idle].map(|hawser| {
        hawser.wait_for_event("an eviction", WAIT_TIMEOUT, |event| event.is("evicted"))
    });
    let address = plane.servers[zombie].address();
    assert!(evictions.iter().all(|event| event.is_about("evicted", address)), "{evictions:?}");
}
