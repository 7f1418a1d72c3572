//! Healthy servers behind a bad link: every reset here is a false one.

use std::thread;
use std::time::{Duration, Instant};

use hawser_rig::kube::{Fault, Kubelet};

use super::Bench;
use super::contender::{Contender, Proxy};

const ROUND_TRIP: Duration = Duration::from_millis(600);
const LOSS_PERCENT: u8 = 5;
/// For each contender. They share the link, and lose packets independently.
const NODES: usize = 5;
const GIVE_UP: Duration = Duration::from_secs(60);

pub(super) fn count_resets(bench: &mut Bench, duration: Duration) {
    bench.plane.node.delay(ROUND_TRIP / 2);
    bench.plane.node.lose_packets(LOSS_PERCENT);
    let fleets = Contender::ALL.map(|contender| contender.start_many(bench, NODES));
    let connect = |proxy: &Proxy| {
        let name = format!("node-{}", proxy.address().port());
        Kubelet::spawn(&bench.plane, &name, proxy.address(), Kubelet::INTERVAL)
    };
    let clients = fleets.each_ref().map(|fleet| fleet.iter().map(connect).collect::<Vec<_>>());
    let start = Instant::now();
    thread::sleep(duration);

    let resets =
        format!("False resets in {} on a lossy link", humantime::format_duration(duration));
    for (contender, clients) in Contender::ALL.into_iter().zip(&clients) {
        for client in clients {
            bench.report.add(&resets, "per node", contender, client.resets() as f64);
            // Shows a proxy that resets nothing because it serves nothing.
            let gap = client.renewals().longest_gap_since(start).as_secs_f64();
            bench.report.add("Longest gap on a lossy link", "s", contender, gap);
        }
    }
    power_off(bench, &clients);
}

/// Patience must not turn into blindness: times how long each client stays on a dead server.
fn power_off(bench: &mut Bench, clients: &[Vec<Kubelet>; 3]) {
    let all = Contender::ALL.into_iter().zip(clients).flat_map(|(contender, clients)| {
        clients.iter().map(move |client| (contender, client, client.resets()))
    });
    let mut waiting: Vec<_> =
        all.filter(|(_, client, _)| client.served_by() == Some(bench.home)).collect();
    let start = Instant::now();
    bench.plane.servers[bench.home].suffer(Fault::PowerOff);
    while !waiting.is_empty() {
        thread::sleep(Duration::from_millis(50));
        let took = start.elapsed();
        for (contender, ..) in waiting
            .extract_if(.., |(_, client, resets)| client.resets() > *resets || took > GIVE_UP)
        {
            bench.report.add(
                "Reset after power-off on a lossy link",
                "s",
                contender,
                took.as_secs_f64(),
            );
        }
    }
}
