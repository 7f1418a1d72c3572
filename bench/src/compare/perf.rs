//! Where hawser's CPU goes, by `perf`.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use hawser_rig::{PATIENCE, Process, command, run};
use serde::Serialize;

use super::proxy::Proxy;
use super::report::Role;
use super::{Bench, peers, pinned};

pub(super) const RECORDING_TIME: Duration = Duration::from_secs(3);
const SYMBOLS_SHOWN: usize = 12;

#[derive(Serialize)]
pub(super) struct Profile {
    pub(super) path: PathBuf,
    pub(super) samples: usize,
    pub(super) kernel_percent: f64,
    /// With TCP anywhere on the stack. On loopback that includes the other end's receiving.
    pub(super) tcp_percent: f64,
    pub(super) hottest: Vec<(String, f64)>,
}

pub(super) struct Recording {
    perf: Process,
    path: PathBuf,
}

impl Recording {
    /// `None` unless `--perf` was given and this is a hawser under test.
    pub(super) fn start(
        bench: &Bench,
        proxy: &Proxy,
        workload: &str,
    ) -> anyhow::Result<Option<Self>> {
        let is_subject = proxy.contender.role == Role::Subject;
        let Some(directory) = bench.options.perf.as_ref().filter(|_| is_subject) else {
            return Ok(None);
        };
        fs::create_dir_all(directory)?;
        let path = directory.join(format!("{}-{workload}.data", proxy.contender.name));
        let processes: Vec<String> = proxy.meter().processes.iter().map(u32::to_string).collect();
        let mut perf = pinned(bench.load_core, &command(peers::on_path("perf")?));
        // A timer, because virtual machines often have no counters.
        perf.args([
            "record",
            "--quiet",
            "--no-buildid-cache",
            "-g",
            "-e",
            "cpu-clock",
            "-F",
            "2999",
        ]);
        perf.args(["--pid", &processes.join(","), "--output"]).arg(&path);
        // perf records for as long as this command runs.
        perf.args(["--", "sh", "-c", "echo recording && exec cat"]);
        perf.stdin(Stdio::piped()).stdout(Stdio::piped());
        let perf = Process::spawn(perf);
        let output = perf.child().stdout.take().context("no pipe from perf")?;
        ensure!(BufReader::new(output).lines().next().is_some(), "perf cannot record");
        Ok(Some(Self { perf, path }))
    }

    pub(super) fn finish(self) -> anyhow::Result<Profile> {
        drop(self.perf.child().stdin.take());
        ensure!(self.perf.wait_for_exit(PATIENCE).success(), "perf failed");
        let mut script = command("perf");
        script.args(["script", "--no-inline", "--fields", "ip,sym", "--input"]).arg(&self.path);
        Profile::from_stacks(self.path, &run(&mut script))
    }
}

impl Profile {
    /// Each paragraph is a stack, with an address and a symbol on each line, innermost first.
    fn from_stacks(path: PathBuf, stacks: &str) -> anyhow::Result<Self> {
        let (mut samples, mut kernel, mut tcp) = (0, 0, 0);
        let mut by_symbol = HashMap::<String, usize>::new();
        for stack in stacks.split("\n\n") {
            let mut frames =
                stack.lines().filter_map(|line| line.trim().split_once(' ')).peekable();
            let Some(&(address, symbol)) = frames.peek() else { continue };
            let in_kernel = u64::from_str_radix(address, 16)? >> 63 == 1;
            let is_tcp =
                |(_, symbol): (_, &str)| symbol.trim_start_matches('_').starts_with("tcp_");
            samples += 1;
            kernel += usize::from(in_kernel);
            tcp += usize::from(in_kernel && frames.any(is_tcp));
            let place = if in_kernel { "[k]" } else { "[u]" };
            *by_symbol.entry(format!("{place} {symbol:.70}")).or_default() += 1;
        }
        ensure!(samples > 0, "perf took no samples");
        let percent = |count: usize| 100.0 * count as f64 / samples as f64;
        let mut hottest: Vec<_> =
            by_symbol.into_iter().map(|(name, n)| (name, percent(n))).collect();
        hottest.sort_by(|a, b| b.1.total_cmp(&a.1));
        hottest.truncate(SYMBOLS_SHOWN);
        Ok(Self {
            path,
            samples,
            kernel_percent: percent(kernel),
            tcp_percent: percent(tcp),
            hottest,
        })
    }
}
