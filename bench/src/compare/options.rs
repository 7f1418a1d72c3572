//! The flags of `hawser-bench compare`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum, value_parser};

use super::choices::{Peer, Workload};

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
    /// A binary to measure; repeat it to compare builds [default: HAWSER_BIN, or the workspace's]
    #[arg(long, value_name = "LABEL=PATH", value_parser = labelled_path)]
    pub(super) hawser: Vec<(String, PathBuf)>,
    /// A further argument for every `hawser run`; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub(super) hawser_arg: Vec<String>,
    /// Rounds of each traffic workload
    #[arg(long, short, default_value_t = 9, value_parser = value_parser!(u32).range(1..=500))]
    pub(super) rounds: u32,
    /// How long each proxy is measured in a round; twice that for `mixed`
    #[arg(long, default_value = "120ms", value_parser = positive_duration)]
    pub(super) round_time: Duration,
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

impl Options {
    pub(super) fn workloads(&self) -> impl Iterator<Item = Workload> {
        Workload::value_variants().iter().copied().filter(|workload| {
            (self.workloads.is_empty() || self.workloads.contains(workload))
                && !self.skip.contains(workload)
        })
    }

    pub(super) fn eviction_rounds(&self) -> u32 {
        self.eviction_rounds.unwrap_or(self.rounds.min(3))
    }
}

fn labelled_path(text: &str) -> anyhow::Result<(String, PathBuf)> {
    let (label, path) = text.split_once('=').context("expected LABEL=PATH")?;
    // The label is used in file names and in the SVG chart, without escaping.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.+".contains(c);
    ensure!(
        !label.is_empty() && label.chars().all(is_plain),
        "a label has letters, digits and -_.+"
    );
    Ok((label.to_owned(), PathBuf::from(path).canonicalize()?))
}

fn positive_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(!duration.is_zero(), "it must be more than zero");
    Ok(duration)
}
