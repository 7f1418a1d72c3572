//! Counts resets on a slow, lossy link. The servers are healthy, so every reset is a false one.

use std::thread;
use std::time::{Duration, Instant};

use hawser_rig::kube::{Fault, Kubelet};

use super::contender::Contender;
use super::proxy::Proxy;
use super::testbed::Testbed;

const ROUND_TRIP: Duration = Duration::from_millis(600);
const LOSS_PERCENT: u8 = 5;
/// Each contender runs this many instances. They share the link, and lose packets independently.
const NODES: usize = 5;
const RESET_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn count_resets(testbed: &mut Testbed, duration: Duration) {
    testbed.plane.node.delay(ROUND_TRIP / 2);
    testbed.plane.node.lose_packets(LOSS_PERCENT);
    let fleets = Contender::ALL.map(|contender| Proxy::start_many(testbed, contender, NODES));
    let connect = |proxy: &Proxy| {
        let name = format!("node-{}", proxy.address().port());
        Kubelet::spawn(&testbed.plane, &name, proxy.address(), Kubelet::INTERVAL)
    };
    let clients = fleets.each_ref().map(|fleet| fleet.iter().map(connect).collect::<Vec<_>>());
    let start = Instant::now();
    thread::sleep(duration);

    let resets =
        format!("False resets in {} on a lossy link", humantime::format_duration(duration));
    for (contender, clients) in Contender::ALL.into_iter().zip(&clients) {
        for client in clients {
            testbed.report.add(&resets, "per node", contender, client.resets() as f64);
            // A proxy that serves nothing would also have no resets. The gap would reveal that.
            let gap = client.renewals().longest_gap_since(start).as_secs_f64();
            testbed.report.add("Longest gap on a lossy link", "s", contender, gap);
        }
    }
    power_off(testbed, &clients);
}

/// A client on the server that is about to lose power.
struct AffectedClient<'a> {
    contender: Contender,
    client: &'a Kubelet,
    resets_before: usize,
}

/// Times how long each client stays on a dead server. A proxy that tolerates a lossy link must still
/// detect a real failure on it.
fn power_off(testbed: &mut Testbed, clients: &[Vec<Kubelet>]) {
    let mut waiting = Vec::new();
    for (contender, clients) in Contender::ALL.into_iter().zip(clients) {
        for client in clients {
            let resets_before = client.resets();
            if client.served_by() == Some(testbed.preferred) {
                waiting.push(AffectedClient { contender, client, resets_before });
            }
        }
    }
    let start = Instant::now();
    testbed.plane.servers[testbed.preferred].inject_fault(Fault::PowerOff);
    while !waiting.is_empty() {
        thread::sleep(Duration::from_millis(50));
        let took = start.elapsed();
        let is_finished = |affected: &mut AffectedClient| {
            affected.client.resets() > affected.resets_before || took > RESET_TIMEOUT
        };
        for affected in waiting.extract_if(.., is_finished) {
            let name = "Reset after power-off on a lossy link";
            testbed.report.add(name, "s", affected.contender, took.as_secs_f64());
        }
    }
}
