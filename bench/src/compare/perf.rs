//! Records hawser's call stacks with `perf`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use hawser_rig::{Process, WAIT_TIMEOUT, command, run};

use super::profile::Profile;
use super::programs;
use super::proxy::Proxy;
use super::testbed::{Testbed, pinned};

pub(super) const RECORDING_TIME: Duration = Duration::from_secs(3);

pub(super) struct Recording {
    perf: Process,
    path: PathBuf,
}

impl Recording {
    /// Returns whether `--perf` was given and `proxy` is a hawser under test.
    pub(super) fn is_wanted(testbed: &Testbed, proxy: &Proxy) -> bool {
        testbed.options.perf.is_some() && proxy.contender.peer.is_none()
    }

    /// Returns `None` unless a recording is wanted.
    pub(super) fn start(
        testbed: &Testbed,
        proxy: &Proxy,
        workload: &str,
    ) -> anyhow::Result<Option<Self>> {
        let Some(directory) = &testbed.options.perf else { return Ok(None) };
        if !Self::is_wanted(testbed, proxy) {
            return Ok(None);
        }
        fs::create_dir_all(directory)?;
        let path = directory.join(format!("{}-{workload}.data", proxy.contender.name));
        let processes: Vec<String> = proxy.meter().processes.iter().map(u32::to_string).collect();
        let mut perf = pinned(testbed.load_core, &command(programs::on_path("perf")?));
        perf.args(["record", "--quiet", "--no-buildid-cache", "-g"]);
        // Sample on a timer, because virtual machines often have no hardware counters.
        perf.args(["-e", "cpu-clock", "-F", "2999"]);
        perf.args(["--pid", &processes.join(","), "--output"]).arg(&path);
        // perf records for as long as this command runs, which is until `finish` closes its input.
        perf.args(["--", "sh", "-c", "echo recording && exec cat"]);
        perf.stdin(Stdio::piped()).stdout(Stdio::piped());
        let perf = Process::spawn(perf);
        let output = perf.child().stdout.take().context("no pipe from perf")?;
        ensure!(BufReader::new(output).lines().next().is_some(), "perf cannot record");
        Ok(Some(Self { perf, path }))
    }

    pub(super) fn finish(self) -> anyhow::Result<Profile> {
        drop(self.perf.child().stdin.take());
        ensure!(self.perf.wait_for_exit(WAIT_TIMEOUT).success(), "perf failed");
        let mut script = command("perf");
        script.args(["script", "--no-inline", "--fields", "ip,sym", "--input"]).arg(&self.path);
        Profile::from_stacks(self.path, &run(&mut script))
    }
}
