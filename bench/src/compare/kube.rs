//! The rows that need a real control plane.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Context, ensure};
use hawser_rig::kube::{ControlPlane, User};
use hawser_rig::{Https, PATIENCE, Process, command, run};
use serde_json::json;

use super::options::Workload;
use super::perf::{RECORDING_TIME, Recording};
use super::proxy::{Checks, Proxy, Site};
use super::report::{Report, Row, Target};
use super::{Bench, Contender, interleave, peers, pinned};

const LISTED: &str = "/api/v1/namespaces/default/configmaps";
const WATCHED: &str = "/api/v1/namespaces/kube-node-lease/configmaps";
/// Each about the size of a Pod.
const OBJECT_BYTES: usize = 6000;
const LISTED_OBJECTS: usize = 500;
const EVENTS_PER_ROUND: usize = 50;
/// Lets the handshakes and quick probes of a proxy's start pass.
const IDLE_SETTLING: Duration = Duration::from_secs(3);

pub(super) struct Cluster {
    plane: ControlPlane,
    /// The identity that proxies probe with.
    node: User,
}

pub(super) fn measure(
    bench: &Bench,
    workload: Workload,
    cluster: &mut Option<Cluster>,
    report: &mut Report,
) -> anyhow::Result<()> {
    let cluster = match cluster {
        Some(cluster) => cluster,
        None => cluster.insert(Cluster::start(bench)?),
    };
    cluster.plane.node.enter(|| {
        bench.move_to_load_core()?;
        match workload {
            Workload::Kubectl => kubectl(bench, cluster, report),
            _ => idle_process(bench, cluster, report),
        }
    })
}

impl Cluster {
    fn start(bench: &Bench) -> anyhow::Result<Self> {
        for program in ["kube-apiserver", "kubectl", "etcd"] {
            peers::on_path(program).context("run this through tests/run --exec")?;
        }
        let plane = ControlPlane::start();
        let apiservers = plane.servers.iter().map(|server| server.daemon.id());
        for process in apiservers.chain(plane.etcd.members.iter().map(|member| member.daemon.id()))
        {
            let arguments = [bench.load_core.to_string(), process.to_string()];
            run(command("taskset").args(["--all-tasks", "--pid", "--cpu-list"]).args(arguments));
        }
        Ok(Self { node: plane.node_user("node"), plane })
    }

    fn start_proxies<'a>(
        &self,
        bench: &Bench,
        contenders: &[&'a Contender],
        backends: Vec<SocketAddr>,
    ) -> anyhow::Result<Vec<Proxy<'a>>> {
        let checks = Checks::Apiserver { user: &self.node, ca: self.plane.ca.path() };
        let site = Site { host: &self.plane.node, backends, checks, workers: 1 };
        contenders.iter().map(|contender| Proxy::start(bench, contender, &site)).collect()
    }

    fn kubectl(&self, bench: &Bench, proxy: &Proxy) -> Command {
        pinned(bench.load_core, &self.plane.admin.kubectl(&self.plane.node, proxy.address))
    }

    /// A new kubectl, with its handshake, fetches every object in pages.
    fn list(&self, bench: &Bench, proxy: &Proxy) -> anyhow::Result<()> {
        let mut kubectl = self.kubectl(bench, proxy);
        let names = run(kubectl.args(["get", "configmaps", "--output=name", "--chunk-size=100"]));
        let listed = names.lines().count();
        ensure!(listed == LISTED_OBJECTS, "{listed} objects came through {}", proxy.contender.name);
        Ok(())
    }
}

fn kubectl(bench: &Bench, cluster: &Cluster, report: &mut Report) -> anyhow::Result<()> {
    let (contenders, plane) = (bench.field.on(Workload::Kubectl), &cluster.plane);
    let server = plane.servers[0].address();
    let mut writer = plane.connect(&plane.admin, server);
    for index in 0..LISTED_OBJECTS {
        create(&mut writer, LISTED, &format!("listed-{index}"))?;
    }
    let proxies = cluster.start_proxies(bench, &contenders, vec![server])?;
    let watches = proxies.iter().map(|proxy| Watch::start(bench, cluster, proxy, &mut writer));
    let watches = watches.collect::<anyhow::Result<Vec<_>>>()?;
    // Fills kubectl's cache of the API's resources, which it keeps for each address.
    proxies.iter().try_for_each(|proxy| cluster.list(bench, proxy))?;

    let row = |title, unit| Row::new(title, unit, &contenders, &[Target::OfBest(1.0)]);
    let mut lists = row("kubectl list of 3 MB: CPU", "ms");
    let mut events = row("kubectl watch: CPU per event", "us");
    for index in interleave(bench.options.rounds, proxies.len()) {
        let meter = proxies[index].meter();
        let at_start = meter.cpu()?;
        cluster.list(bench, &proxies[index])?;
        let after_list = meter.cpu()?;
        watches[index].deliver_events(&mut writer)?;
        lists.add(index, (after_list - at_start).as_secs_f64() * 1e3);
        events
            .add(index, (meter.cpu()? - after_list).as_secs_f64() * 1e6 / EVENTS_PER_ROUND as f64);
    }
    report.rows.extend([lists, events]);

    for (proxy, watch) in proxies.iter().zip(&watches) {
        if let Some(recording) = Recording::start(bench, proxy, "kubectl")? {
            let start = Instant::now();
            // The proxy is seldom on its core, so samples come slowly.
            while start.elapsed() < 3 * RECORDING_TIME {
                cluster.list(bench, proxy)?;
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
        bench: &Bench,
        cluster: &Cluster,
        proxy: &Proxy,
        writer: &mut Https,
    ) -> anyhow::Result<Self> {
        let name = format!("watched-{}", proxy.address.port());
        create(writer, WATCHED, &name)?;
        let query = format!("watch=true&resourceVersion=0&fieldSelector=metadata.name%3D{name}");
        let mut kubectl = cluster.kubectl(bench, proxy);
        kubectl.args(["get", "--raw", &format!("{WATCHED}?{query}")]).stdout(Stdio::piped());
        let kubectl = Process::spawn(kubectl);
        let output = BufReader::new(kubectl.child().stdout.take().context("no pipe from kubectl")?);
        let (sender, events) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        events.recv_timeout(PATIENCE).context("the watch did not open")?;
        Ok(Self { object: format!("{WATCHED}/{name}"), events, _kubectl: kubectl })
    }

    fn deliver_events(&self, writer: &mut Https) -> anyhow::Result<()> {
        for _ in 0..EVENTS_PER_ROUND {
            let mark = random_text(16);
            let reply =
                writer.request("PATCH", &self.object, Some(&json!({"data": {"mark": mark}})))?;
            ensure!(reply.is_success(), "cannot change {}: {}", self.object, reply.body);
            let event = self.events.recv_timeout(PATIENCE).context("no event came")?;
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

fn idle_process(bench: &Bench, cluster: &Cluster, report: &mut Report) -> anyhow::Result<()> {
    let contenders = bench.field.on(Workload::IdleProcess);
    let proxies = cluster.start_proxies(bench, &contenders, cluster.plane.addresses())?;
    for hawser in proxies.iter().filter_map(Proxy::hawser) {
        cluster.plane.wait_until_all_ready(hawser);
    }
    thread::sleep(IDLE_SETTLING);
    let before = proxies.iter().map(|proxy| proxy.meter().cpu());
    let (before, start) = (before.collect::<anyhow::Result<Vec<_>>>()?, Instant::now());
    thread::sleep(bench.options.idle_time);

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
