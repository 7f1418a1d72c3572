//! Measures the CPU, memory and descriptors that a process and its descendants use.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use anyhow::Context;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// The kernel updates a thread's CPU clock when the thread goes to sleep, so a reading first waits
/// this long for the measured threads to do so.
const SETTLING: Duration = Duration::from_micros(500);

pub(crate) struct Meter {
    pub(crate) processes: Vec<u32>,
}

impl Meter {
    /// Covers `root` and the descendants that it has now. With `None`, every reading is zero.
    pub(crate) fn of(root: Option<u32>) -> Self {
        let mut processes = Vec::from_iter(root);
        let mut searched = 0;
        while let Some(&process) = processes.get(searched) {
            for thread in threads(process) {
                let children = fs::read_to_string(thread.join("children")).unwrap_or_default();
                processes.extend(children.split_whitespace().flat_map(str::parse::<u32>));
            }
            searched += 1;
        }
        Self { processes }
    }

    /// Returns the CPU time used so far, to the nanosecond. It includes the kernel's io_uring
    /// workers and threads that have ended.
    pub(crate) fn cpu(&self) -> anyhow::Result<Duration> {
        thread::sleep(SETTLING);
        let mut total = Duration::ZERO;
        for process in &self.processes {
            let clock = clock_getcpuclockid(Pid::from_raw(process.cast_signed()))?;
            total += Duration::from(clock.now()?);
        }
        Ok(total)
    }

    pub(crate) fn cpu_of_thread(&self, name: &str) -> anyhow::Result<Duration> {
        thread::sleep(SETTLING);
        let is_named = |thread: &PathBuf| {
            fs::read_to_string(thread.join("comm")).is_ok_and(|comm| comm.trim() == name)
        };
        let thread = self.processes.iter().flat_map(|&process| threads(process)).find(is_named);
        let thread = thread.with_context(|| format!("no thread is named {name}"))?;
        let schedstat = fs::read_to_string(thread.join("schedstat"))?;
        Ok(Duration::from_nanos(first_number(&schedstat)?))
    }

    /// Reads `smaps_rollup`, which counts pages, because the counters in `statm` lag. The result
    /// does not include the kernel's memory for sockets.
    pub(crate) fn resident_bytes(&self) -> anyhow::Result<f64> {
        let mut total = 0.0;
        for process in &self.processes {
            let summary = fs::read_to_string(format!("/proc/{process}/smaps_rollup"))?;
            let (_, kibibytes) = summary.split_once("Rss:").context("no Rss in smaps_rollup")?;
            total += first_number(kibibytes)? as f64 * 1024.0;
        }
        Ok(total)
    }

    pub(crate) fn descriptors(&self) -> anyhow::Result<usize> {
        let mut total = 0;
        for process in &self.processes {
            total += fs::read_dir(format!("/proc/{process}/fd"))?.count();
        }
        Ok(total)
    }
}

pub(crate) fn describe_machine() -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = processors.lines().find_map(|line| line.strip_prefix("model name"));
    let model = model.map_or("unknown processor", |rest| rest.trim_start_matches([' ', '\t', ':']));
    let cores = thread::available_parallelism().map_or(0, usize::from);
    format!("{model}, {cores} cores, Linux {}", rustix::system::uname().release().to_string_lossy())
}

pub(crate) fn load_average() -> Option<f64> {
    fs::read_to_string("/proc/loadavg").ok()?.split(' ').next()?.parse().ok()
}

fn threads(process: u32) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten();
    entries.flatten().map(|entry| entry.path())
}

fn first_number(text: &str) -> anyhow::Result<u64> {
    Ok(text.split_whitespace().next().unwrap_or_default().parse()?)
}
