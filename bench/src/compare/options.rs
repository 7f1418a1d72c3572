//! The flags of `hawser-bench compare`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::{Args, ValueEnum, value_parser};
use hawser_rig::Driver;

use super::choices::{Method, Peer, Workload};

#[derive(Args)]
pub(crate) struct Options {
    /// What to measure [default: all]
    #[arg(long, short, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// What to leave out; takes the same names
    #[arg(long, value_name = "WORKLOADS", value_delimiter = ',', hide_possible_values = true)]
    skip: Vec<Workload>,
    /// Whom to compare with; nobody if no name follows [default: those that suit each workload]
    #[arg(long, short, value_delimiter = ',', num_args = 0..)]
    pub(super) peers: Option<Vec<Peer>>,
    /// Use only this method, and leave out the workloads that it cannot measure [default: both for
    /// `small` and `churn`, and otherwise in turn]
    #[arg(long, short)]
    method: Option<Method>,
    /// A binary to measure, with any flags of its own, as in 'new=./hawser --io epoll'. Repeat it
    /// to compare builds [default: HAWSER_BIN, or the workspace's]
    #[arg(long, value_name = "LABEL=PATH [FLAGS]", value_parser = build)]
    pub(super) hawser: Vec<Build>,
    /// A further argument for every `hawser run`; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub(super) hawser_arg: Vec<String>,
    /// Rounds of each workload [default: its own, from 5 to 25]
    #[arg(long, short, value_parser = value_parser!(u32).range(1..=500))]
    rounds: Option<u32>,
    /// How long each proxy is measured in a round [default: the workload's own, up to 800ms]
    #[arg(long, value_parser = positive_duration)]
    pub(super) round_time: Option<Duration>,
    /// Rounds of each eviction, which take seconds [default: 3, or --rounds if that is less]
    #[arg(long, value_parser = value_parser!(u32).range(1..=100))]
    eviction_rounds: Option<u32>,
    /// How long the idle process is watched. Standby servers get readiness probes once a minute,
    /// so less than that understates their cost
    #[arg(long, default_value = "60s", value_parser = positive_duration)]
    pub(super) idle_time: Duration,
    /// Print JSON, with every sample, instead of tables
    #[arg(long)]
    pub(super) json: bool,
    /// Write a chart of the ratios here
    #[arg(long, value_name = "FILE.svg")]
    pub(super) chart: Option<PathBuf>,
    /// After each traffic workload's rounds, profile hawser on it. Prints the shares of the kernel
    /// and of user space, and keeps the recordings in this directory
    #[arg(long, value_name = "DIR")]
    pub(super) perf: Option<PathBuf>,
}

/// A hawser that `--hawser` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Build {
    pub(super) label: String,
    pub(super) program: PathBuf,
    pub(super) driver: Driver,
    /// The flags other than `--io`.
    pub(super) arguments: Vec<String>,
}

impl Options {
    /// Returns what to measure and how, in order.
    pub(super) fn measurements(&self) -> Vec<(Workload, Method)> {
        let mut measurements = Vec::new();
        for &workload in Workload::value_variants() {
            let is_named = self.workloads.is_empty() || self.workloads.contains(&workload);
            if !is_named || self.skip.contains(&workload) {
                continue;
            }
            for &method in workload.possible_methods() {
                let is_default = workload.default_methods().contains(&method);
                if self.method.map_or(is_default, |chosen| chosen == method) {
                    measurements.push((workload, method));
                }
            }
        }
        measurements
    }

    pub(super) fn rounds_or(&self, default: u32) -> u32 {
        self.rounds.unwrap_or(default)
    }

    pub(super) fn eviction_rounds(&self) -> u32 {
        self.eviction_rounds.unwrap_or(self.rounds_or(3).min(3))
    }
}

fn build(text: &str) -> anyhow::Result<Build> {
    let (label, command) = text.split_once('=').context("expected LABEL=PATH")?;
    // The label is used in file names and in the SVG chart, without escaping.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.+".contains(c);
    ensure!(
        !label.is_empty() && label.chars().all(is_plain),
        "a label has letters, digits and -_.+"
    );
    let (path, flags) = command.split_at(command.find(" --").unwrap_or(command.len()));
    let mut driver = Driver::Uring;
    let mut arguments = Vec::new();
    let flags = flags.replace(" --io=", " --io ");
    let mut words = flags.split_whitespace();
    while let Some(word) = words.next() {
        if word != "--io" {
            arguments.push(word.to_owned());
            continue;
        }
        driver = match words.next() {
            Some("uring") => Driver::Uring,
            Some("epoll") => Driver::Epoll,
            _ => bail!("--io takes uring or epoll here"),
        };
    }
    let program = PathBuf::from(path.trim_end()).canonicalize()?;
    Ok(Build { label: label.to_owned(), program, driver, arguments })
}

fn positive_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(!duration.is_zero(), "it must be more than zero");
    Ok(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_has_its_own_driver_and_flags() {
        for text in ["new=/ --io epoll --busy-poll off", "new=/  --busy-poll off --io=epoll"] {
            let Build { label, program, driver, arguments } = build(text).unwrap();
            assert_eq!((&*label, program, driver), ("new", "/".into(), Driver::Epoll));
            assert_eq!(arguments, ["--busy-poll", "off"]);
        }
        assert_eq!(build("old=/").unwrap().driver, Driver::Uring);
        assert!(build("old=/ --io auto").is_err());
    }
}
