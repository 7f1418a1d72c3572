//! The workloads that need a real control plane.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Context, ensure};
use hawser_rig::kube::{ControlPlane, User};
use hawser_rig::{Https, Process, WAIT_TIMEOUT, command, run};
use serde_json::json;

use super::choices::{Method, Workload};
use super::contender::Contender;
use super::perf::{RECORDING_TIME, Recording};
use super::placement::{HealthCheck, Placement};
use super::programs;
use super::proxy::Proxy;
use super::report::{Report, Row, Target};
use super::testbed::{Testbed, interleave, pinned};

const LISTED: &str = "/api/v1/namespaces/default/configmaps";
const WATCHED: &str = "/api/v1/namespaces/kube-node-lease/configmaps";
/// This is about the size of a Pod.
const OBJECT_BYTES: usize = 6000;
const LISTED_OBJECTS: usize = 500;
const ROUNDS: u32 = 15;
const EVENTS_PER_ROUND: usize = 50;
/// The measurement starts after this delay, to leave out a new proxy's handshakes and first probes.
const IDLE_SETTLING: Duration = Duration::from_secs(3);

pub(super) struct Cluster {
    plane: ControlPlane,
    /// The identity that proxies probe with.
    node: User,
}

/// Starts the control plane on first use, and leaves it in `cluster` for the next workload.
pub(super) fn measure(
    testbed: &Testbed,
    workload: Workload,
    cluster: &mut Option<Cluster>,
    report: &mut Report,
) -> anyhow::Result<()> {
    let cluster = match cluster {
        Some(cluster) => cluster,
        None => cluster.insert(Cluster::start(testbed)?),
    };
    cluster.plane.node.enter(|| {
        testbed.move_to_load_core()?;
        match workload {
            Workload::Kubectl => kubectl(testbed, cluster, report),
            _ => idle_process(testbed, cluster, report),
        }
    })
}

impl Cluster {
    fn start(testbed: &Testbed) -> anyhow::Result<Self> {
        for program in ["kube-apiserver", "kubectl", "etcd"] {
            programs::on_path(program).context("run this through tests/run --exec")?;
        }
        let plane = ControlPlane::start();
        let apiservers = plane.servers.iter().map(|server| server.daemon.id());
        let etcd_members = plane.etcd.members.iter().map(|member| member.daemon.id());
        for process in apiservers.chain(etcd_members) {
            let arguments = [testbed.load_core.to_string(), process.to_string()];
            run(command("taskset").args(["--all-tasks", "--pid", "--cpu-list"]).args(arguments));
        }
        Ok(Self { node: plane.node_user("node"), plane })
    }

    fn start_proxies<'a>(
        &self,
        testbed: &Testbed,
        contenders: &[&'a Contender],
        backends: Vec<SocketAddr>,
    ) -> anyhow::Result<Vec<Proxy<'a>>> {
        let health_check = HealthCheck::Apiserver { user: &self.node, ca: self.plane.ca.path() };
        let placement = Placement { host: &self.plane.node, backends, health_check, workers: 1 };
        contenders.iter().map(|contender| Proxy::start(testbed, contender, &placement)).collect()
    }

    fn kubectl(&self, testbed: &Testbed, proxy: &Proxy) -> Command {
        pinned(testbed.load_core, &self.plane.admin.kubectl(&self.plane.node, proxy.address))
    }

    /// Lists every object in pages with a new kubectl, so the cost includes a TLS handshake.
    fn list(&self, testbed: &Testbed, proxy: &Proxy) -> anyhow::Result<()> {
        let mut kubectl = self.kubectl(testbed, proxy);
        let names = run(kubectl.args(["get", "configmaps", "--output=name", "--chunk-size=100"]));
        let listed = names.lines().count();
        ensure!(listed == LISTED_OBJECTS, "{listed} objects came through {}", proxy.contender.name);
        Ok(())
    }
}

fn kubectl(testbed: &Testbed, cluster: &Cluster, report: &mut Report) -> anyhow::Result<()> {
    let contenders = testbed.contenders.for_workload(Workload::Kubectl, Method::InTurn);
    let plane = &cluster.plane;
    let server = plane.servers[0].address();
    let mut writer = plane.connect(&plane.admin, server);
    for index in 0..LISTED_OBJECTS {
        create(&mut writer, LISTED, &format!("listed-{index}"))?;
    }
    let proxies = cluster.start_proxies(testbed, &contenders, vec![server])?;
    let mut watches = Vec::new();
    for proxy in &proxies {
        watches.push(Watch::start(testbed, cluster, proxy, &mut writer)?);
    }
    // A first list fills kubectl's cache of the API's resources, which it keeps for each address.
    for proxy in &proxies {
        cluster.list(testbed, proxy)?;
    }

    let row = |title, unit| Row::new(title, unit, &contenders, &[Target::RatioToBest(1.0)]);
    let mut lists = row("kubectl list of 3 MB: CPU", "ms");
    let mut events = row("kubectl watch: CPU per event", "us");
    for index in interleave(testbed.options.rounds_or(ROUNDS), proxies.len()) {
        let meter = proxies[index].meter();
        let at_start = meter.cpu()?;
        cluster.list(testbed, &proxies[index])?;
        let after_list = meter.cpu()?;
        watches[index].deliver_events(&mut writer)?;
        let watch_cpu = meter.cpu()? - after_list;
        lists.add(index, (after_list - at_start).as_secs_f64() * 1e3);
        events.add(index, watch_cpu.as_secs_f64() * 1e6 / EVENTS_PER_ROUND as f64);
    }
    report.rows.extend([lists, events]);

    for (proxy, watch) in proxies.iter().zip(&watches) {
        if let Some(recording) = Recording::start(testbed, proxy, "kubectl")? {
            let start = Instant::now();
            // The proxy is mostly idle here, so it takes longer to collect enough samples.
            while start.elapsed() < 3 * RECORDING_TIME {
                cluster.list(testbed, proxy)?;
                watch.deliver_events(&mut writer)?;
            }
            report.profiles.push(recording.finish()?);
        }
    }
    Ok(())
}

/// A kubectl that watches an object of its own through one proxy.
struct Watch {
    object: String,
    events: Receiver<String>,
    _kubectl: Process,
}

impl Watch {
    fn start(
        testbed: &Testbed,
        cluster: &Cluster,
        proxy: &Proxy,
        writer: &mut Https,
    ) -> anyhow::Result<Self> {
        let name = format!("watched-{}", proxy.address.port());
        create(writer, WATCHED, &name)?;
        let query = format!("watch=true&resourceVersion=0&fieldSelector=metadata.name%3D{name}");
        let mut kubectl = cluster.kubectl(testbed, proxy);
        kubectl.args(["get", "--raw", &format!("{WATCHED}?{query}")]).stdout(Stdio::piped());
        let kubectl = Process::spawn(kubectl);
        let output = BufReader::new(kubectl.child().stdout.take().context("no pipe from kubectl")?);
        let (sender, events) = mpsc::channel();
        thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                if sender.send(line).is_err() {
                    break;
                }
            }
        });
        events.recv_timeout(WAIT_TIMEOUT).context("the watch did not open")?;
        Ok(Self { object: format!("{WATCHED}/{name}"), events, _kubectl: kubectl })
    }

    fn deliver_events(&self, writer: &mut Https) -> anyhow::Result<()> {
        for _ in 0..EVENTS_PER_ROUND {
            let mark = random_text(16);
            let reply =
                writer.request("PATCH", &self.object, Some(&json!({"data": {"mark": mark}})))?;
            ensure!(reply.is_success(), "cannot change {}: {}", self.object, reply.body);
            let event = self.events.recv_timeout(WAIT_TIMEOUT).context("no event came")?;
            ensure!(event.contains(&mark), "the wrong event came: {event:.200}");
        }
        Ok(())
    }
}

fn create(writer: &mut Https, collection: &str, name: &str) -> anyhow::Result<()> {
    let object = json!({"metadata": {"name": name}, "data": {"text": random_text(OBJECT_BYTES)}});
    let reply = writer.request("POST", collection, Some(&object))?;
    ensure!(reply.is_success(), "cannot create {name}: {}", reply.body);
    Ok(())
}

fn random_text(length: usize) -> String {
    iter::repeat_with(fastrand::alphanumeric).take(length).collect()
}

fn idle_process(testbed: &Testbed, cluster: &Cluster, report: &mut Report) -> anyhow::Result<()> {
    let contenders = testbed.contenders.for_workload(Workload::IdleProcess, Method::InTurn);
    let proxies = cluster.start_proxies(testbed, &contenders, cluster.plane.addresses())?;
    for hawser in proxies.iter().filter_map(Proxy::hawser) {
        cluster.plane.wait_until_all_ready(hawser);
    }
    thread::sleep(IDLE_SETTLING);
    let mut before = Vec::new();
    for proxy in &proxies {
        before.push(proxy.meter().cpu()?);
    }
    let start = Instant::now();
    thread::sleep(testbed.options.idle_time);

    let row = |title, unit, limit| Row::new(title, unit, &contenders, &[Target::AtMost(limit)]);
    let mut memory = row("Idle, probing three apiservers: resident", "MB", 12.0);
    let mut cpu = row("Idle, probing three apiservers: CPU", "% of a core", 0.2);
    for (index, (proxy, before)) in proxies.iter().zip(before).enumerate() {
        let meter = proxy.meter();
        cpu.add(index, 100.0 * (meter.cpu()? - before).div_duration_f64(start.elapsed()));
        memory.add(index, meter.resident_bytes()? / 1e6);
    }
    report.rows.extend([memory, cpu]);
    Ok(())
}
