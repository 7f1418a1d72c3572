//! A real k3s agent that joins real k3s servers with hawser running, and loses its server in each
//! way. The built-in balancer serves until the agent has its certificates, and hawser from then on.
//! `tests/k3s` runs this with the `k3s` on `PATH`.

mod admin;
mod agent;
mod host;
mod servers;

use std::time::{Duration, Instant};

use hawser_rig::kube::Fault;
use hawser_rig::{Event, Hawser, Network, WAIT_TIMEOUT, wait_for, wait_until};

use crate::agent::{Agent, NODE};
use crate::servers::Servers;

/// The shortest grace period that any release of Kubernetes has had as its default.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(40);

#[test]
#[ignore = "needs root, containerd and k3s; run tests/k3s"]
fn an_agent_joins_through_hawser_and_stays_ready_when_its_server_fails() {
    let network = Network::new();
    let mut servers = Servers::start(&network);

    let start = Instant::now();
    let agent = Agent::join(&network, &servers);
    println!("the Node was Ready after {:.1?}", start.elapsed());
    agent.wait_until_protected(&servers);
    println!("hawser carried every connection after {:.1?}", start.elapsed());
    for event in agent.hawser.events_named("reclaimed") {
        println!("{}", event.text("message"));
    }

    servers.add_the_others(&network);
    agent.wait_until_protected(&servers);
    let ready_since = |servers: &Servers| {
        wait_for("the Node to be Ready", WAIT_TIMEOUT, || servers.ready_since(NODE))
    };
    let became_ready = ready_since(&servers);
    for fault in [Fault::LostEtcd, Fault::Crash, Fault::Freeze, Fault::PowerOff] {
        let failing = servers.audit(NODE).wait_for_renewal();
        fail_over(&servers, &agent.hawser, failing, fault);
        servers.reboot(failing);
        agent.wait_until_protected(&servers);
        assert_eq!(ready_since(&servers), became_ready, "the Node was NotReady after {fault:?}");
    }
}

fn fail_over(servers: &Servers, hawser: &Hawser, failing: usize, fault: Fault) {
    let address = servers.addresses()[failing];
    let start = Instant::now();
    servers.inject(failing, fault);
    let audit = servers.audit(NODE);
    wait_until(
        &format!("another server to renew the Lease after {fault:?}"),
        FAILOVER_TIMEOUT,
        || (0..Servers::COUNT).any(|server| server != failing && audit.renewed_by(server)),
    );
    let renewed = start.elapsed();

    // When k3s dies, its kernel resets the connections and there may be nothing to evict. A k3s
    // without etcd exits by itself once it has lost a leader election.
    let is_verdict = |event: &Event| {
        let has_died =
            event.is_about("state", address) && event.text("reason").contains("connection refused");
        has_died || event.is_about("evicted", address)
    };
    let verdict = hawser.wait_for_event("hawser to leave the server", WAIT_TIMEOUT, |event| {
        event.at > start && is_verdict(event)
    });
    println!("{fault:?}: the Lease was renewed elsewhere after {renewed:.1?}");
    for event in hawser.events().iter().filter(|event| (start..=verdict.at).contains(&event.at)) {
        println!("  after {:.1?}, {}", event.at - start, event.text("message"));
    }
}
