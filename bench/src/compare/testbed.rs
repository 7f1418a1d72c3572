//! The network namespace, cores and contenders that every workload uses.

use std::fs;
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, bail, ensure};
use hawser_rig::{Host, Network, WAIT_TIMEOUT};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::options::Options;
use super::report::Report;
use super::selection::Selection;
use crate::load::{self, Reactor};
use crate::meter;

const SPARE_DESCRIPTORS: u64 = 500;

pub(super) struct Testbed<'a> {
    pub(super) options: &'a Options,
    pub(super) contenders: Selection,
    pub(super) host: Host,
    /// The second of two contenders that run at the same time has this namespace.
    pub(super) second_host: Host,
    /// The proxy under test has this core to itself.
    pub(super) proxy_core: usize,
    /// Clients and backends share this core.
    pub(super) load_core: usize,
    pub(super) descriptor_limit: u64,
    next_port: AtomicU16,
}

impl<'a> Testbed<'a> {
    /// Also notes in the report anything that makes the results unreliable.
    pub(super) fn new(options: &'a Options, report: &mut Report) -> anyhow::Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        let [load_core, .., proxy_core] = cores[..] else {
            bail!("the proxy and the load need a core each");
        };
        if cfg!(debug_assertions) {
            report.note("This is a debug build, whose load is too light to trust. Use --release.");
        }
        if let Some(load) = meter::load_average()
            && load > cores.len() as f64
        {
            report.note(format!("The load average was {load} at the start. Use a quiet machine."));
        }
        let testbed = Self {
            options,
            contenders: Selection::new(options, report)?,
            host: Network::new().host(),
            second_host: Network::new().host(),
            proxy_core,
            load_core,
            descriptor_limit: load::raise_descriptor_limit()?,
            next_port: AtomicU16::new(2000),
        };
        // With fewer ephemeral ports, the churn workload would measure the kernel's search for a
        // free one. The setting affects only this namespace.
        let widen = || fs::write("/proc/sys/net/ipv4/ip_local_port_range", "10000 65535");
        for host in [&testbed.host, &testbed.second_host] {
            host.enter(widen).context("cannot widen the namespace's port range")?;
        }
        Ok(testbed)
    }

    /// This process has both the client's and the backend's end of each connection.
    pub(super) fn ensure_descriptors_for(&self, connections: usize) -> anyhow::Result<()> {
        let needed = 2 * connections as u64 + SPARE_DESCRIPTORS;
        let limit = self.descriptor_limit;
        ensure!(needed <= limit, "it needs {needed} open files, and the hard limit is {limit}");
        Ok(())
    }

    /// Pins the calling thread to the load core. Threads that it starts later inherit that.
    pub(super) fn move_to_load_core(&self) -> anyhow::Result<()> {
        let mut cores = CpuSet::new();
        cores.set(self.load_core);
        Ok(sched_setaffinity(None, &cores)?)
    }

    /// Nothing else runs in these namespaces, so every port below the ephemeral range is free.
    pub(super) fn new_address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.next_port.fetch_add(1, Ordering::Relaxed)).into()
    }

    pub(super) fn new_backend(&self, reactor: &mut Reactor) -> anyhow::Result<SocketAddr> {
        let address = self.new_address();
        reactor.listen(address)?;
        Ok(address)
    }
}

/// Yields each contender's index once per round, and prints a dot as each round starts. The order
/// is shuffled every round, so that changes in the machine's speed favour no contender.
pub(super) fn interleave(rounds: u32, contenders: usize) -> impl Iterator<Item = usize> {
    (0..rounds).flat_map(move |_| {
        eprint!(".");
        let mut order: Vec<usize> = (0..contenders).collect();
        fastrand::shuffle(&mut order);
        order
    })
}

/// Waits until a proxy has closed its connections, so that the next one has the core to itself.
pub(super) fn await_closing(reactor: &mut Reactor) -> anyhow::Result<()> {
    reactor.serve_until("connections to close", WAIT_TIMEOUT, |backend| backend.clients() == 0)
}

/// Returns a copy of `command` that runs only on `core`.
pub(super) fn pinned(core: usize, command: &Command) -> Command {
    let mut taskset = Command::new("taskset");
    taskset.args(["--cpu-list", &core.to_string()]).stdin(Stdio::null());
    taskset.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        if let Some(value) = value {
            taskset.env(name, value);
        }
    }
    taskset
}
