//! A real kubelet and kube-proxy on an RKE2 agent, through hawser's whole life on that node.
//!
//! Starting the cluster takes longer than most steps, so one test takes them all in turn.

mod agent;
mod cluster;
mod exec_session;

use std::time::Instant;

use hawser_rig::kube::Fault;
use hawser_rig::{Hawser, WAIT_TIMEOUT, run, wait_for, wait_until};

use crate::agent::{Agent, BUILTIN_BALANCER, HAWSER};
use crate::cluster::{Cluster, GRACE_PERIOD};
use crate::exec_session::ExecSession;

#[test]
#[ignore = "needs root, Kubernetes, etcd and containerd"]
fn a_node_stays_ready_through_install_crash_upgrade_and_lost_etcd_but_not_without_hawser() {
    let cluster = timed("starting the servers", Cluster::start);
    let protected = Agent::start(&cluster, "with-hawser");
    let unprotected = Agent::start(&cluster, "without-hawser");
    timed("joining", || {
        for agent in [&protected, &unprotected] {
            cluster.wait_until_ready(agent.name());
            agent.wait_until_carried_by(BUILTIN_BALANCER);
        }
    });
    let became_ready = cluster.ready_since(protected.name()).expect("a Node that is Ready");
    cluster.create_pod("shell", protected.name());

    protected.write_rke2_files(&cluster);
    let hawser = timed("reclaiming after the install", || start_and_reclaim(&protected));

    hawser.kill();
    hawser.wait_for_exit(WAIT_TIMEOUT);
    protected.wait_until_carried_by(BUILTIN_BALANCER);
    let hawser = timed("reclaiming after the crash", || start_and_reclaim(&protected));

    exec_survives_an_upgrade(&cluster, &protected, &hawser);
    only_the_protected_node_survives_lost_etcd(&cluster, &protected, &unprotected);
    assert_eq!(cluster.ready_since(protected.name()), Some(became_ready), "the Node was NotReady");
}

fn start_and_reclaim(agent: &Agent) -> Hawser {
    let hawser = agent.start_hawser();
    // hawser may wait for up to 30 s after a server has passed readiness.
    hawser.wait_for_event("hawser to reclaim", 2 * WAIT_TIMEOUT, |event| event.is("reclaimed"));
    agent.wait_until_carried_by(HAWSER);
    agent.host.wait_until_hawser_reports_protection();
    hawser
}

fn exec_survives_an_upgrade(cluster: &Cluster, agent: &Agent, hawser: &Hawser) {
    cluster.wait_until_running("shell");
    let mut session = ExecSession::open(cluster, agent, "shell");
    session.assert_echoes("before the upgrade");
    assert!(agent.is_carried_by("kubectl", HAWSER));

    run(agent.host.command(HAWSER).arg("upgrade"));
    hawser.wait_for_event("the successor", WAIT_TIMEOUT, |event| event.is("took_over"));
    wait_until("the old process to exit", WAIT_TIMEOUT, || hawser.exit_status().is_some());
    session.assert_echoes("after the upgrade");
    session.assert_ends_cleanly();
}

fn only_the_protected_node_survives_lost_etcd(
    cluster: &Cluster,
    protected: &Agent,
    unprotected: &Agent,
) {
    let server_of = |agent: &Agent| cluster.audit(agent.name()).wait_for_renewal();
    // On an overloaded machine a kubelet may time out and reconnect, and so change servers.
    let failing = wait_for("both kubelets to use the same server", 3 * WAIT_TIMEOUT, || {
        let server = server_of(protected);
        unprotected.move_to_server(cluster, server);
        (server_of(unprotected) == server && server_of(protected) == server).then_some(server)
    });
    let healthy = 1 - failing;
    assert!(cluster.ready_since(unprotected.name()).is_some());

    let start = Instant::now();
    cluster.plane.servers[failing].inject_fault(Fault::LostEtcd);
    let audit = cluster.audit(protected.name());
    wait_until("another server to renew the Lease", GRACE_PERIOD, || audit.renewed_by(healthy));
    println!("with hawser, the Lease was renewed {:.1?} after the fault", start.elapsed());
    // The faulty server can still receive one event on each watch of etcd, until it has to send the
    // acknowledgement. This Service is that event.
    cluster.create_service("first");

    wait_until("the Node without hawser to turn NotReady", GRACE_PERIOD + WAIT_TIMEOUT, || {
        cluster.ready_since(unprotected.name()).is_none()
    });
    println!("without hawser, the Node was NotReady {:.1?} after the fault", start.elapsed());
    cluster.create_service("second");
    wait_until("kube-proxy to learn of a new Service", 2 * WAIT_TIMEOUT, || {
        protected.has_rules_for("second")
    });
    assert!(!unprotected.has_rules_for("second"));
    assert_eq!(server_of(protected), healthy);
    protected.wait_until_carried_by(HAWSER);
    protected.host.wait_until_hawser_reports_protection();
}

fn timed<T>(what: &str, step: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = step();
    println!("{what} took {:.1?}", start.elapsed());
    result
}
