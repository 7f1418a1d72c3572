//! Counts the bytes and the audit events that an idle node's probes and discovery cause.
//!
//! Every variant runs at the same time against one control plane, each node on a host of its own.

mod cluster;
mod counters;
mod node;

use std::thread;
use std::time::{Duration, Instant};

use self::cluster::Cluster;
use self::counters::Counts;
use self::node::{Kind, Node};
use super::contender::Contender;
use super::report::Report;

const CONTENDERS: [Contender; 2] = [Contender::Hawser, Contender::LongIntervalHawser];
/// At the default interval, discovery asks more for up to two minutes after the start.
const SETTLE: Duration = Duration::from_secs(120);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const ETHERNET_HEADER_BYTES: f64 = 14.0;

pub(super) fn measure(report: &mut Report, nodes_per_variant: usize, window: Duration) {
    let cluster = Cluster::start();
    let mut nodes = Vec::new();
    let mut settled_at = Instant::now();
    for contender in CONTENDERS {
        for (kind, count) in [
            (Kind::RealKubelet, 1),
            (Kind::Kubeconfig, nodes_per_variant),
            (Kind::Rke2Agent, nodes_per_variant),
        ] {
            for _ in 0..count {
                nodes.push(Node::start(
                    &cluster,
                    kind,
                    contender,
                    &format!("node-{}", nodes.len()),
                ));
            }
        }
        if contender == Contender::Hawser {
            settled_at = Instant::now() + SETTLE;
        }
    }
    thread::sleep(settled_at.saturating_duration_since(Instant::now()));

    let sample = |node: &Node| (Instant::now(), node.packets_and_bytes());
    let audit_began = Instant::now();
    let log_offsets = cluster.log_lengths();
    let before: Vec<_> = nodes.iter().map(sample).collect();
    thread::sleep(window);
    let after: Vec<_> = nodes.iter().map(sample).collect();
    let audit_per_day = DAY.div_duration_f64(audit_began.elapsed());
    let audited = cluster.audit_events_since(&log_offsets);

    for ((node, (began, before)), (ended, after)) in nodes.iter().zip(before).zip(after) {
        let per_day = DAY.div_duration_f64(ended - began);
        let megabytes = |bytes: f64| bytes * per_day / 1e6;
        let bytes = (after.bytes - before.bytes) as f64;
        let headers = (after.items - before.items) as f64 * ETHERNET_HEADER_BYTES;
        let events: Counts = audited.get(&node.ip()).copied().unwrap_or_default();
        let mut add = |name: &str, unit, value| {
            report.add(&format!("{}: {name}", node.kind.name()), unit, node.contender, value);
        };
        add("IP traffic", "MB/day", megabytes(bytes));
        add("with Ethernet headers", "MB/day", megabytes(bytes + headers));
        add("hawser's audit events", "1/day", events.items as f64 * audit_per_day);
        add("hawser's audit log", "MB/day", events.bytes as f64 * audit_per_day / 1e6);
        // A server that seems to have trouble is probed more, which a busy machine can cause.
        add("changes of state", "", node.state_changes_since(began) as f64);
    }
}
