//! Summarises a `perf` recording: the kernel's share of the CPU, and the hottest symbols.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::ensure;
use serde::Serialize;

const SYMBOLS_SHOWN: usize = 12;
/// Kernel addresses have their top bit set.
const KERNEL_ADDRESS_MIN: u64 = 1 << 63;

#[derive(Serialize)]
pub(super) struct Profile {
    pub(super) path: PathBuf,
    pub(super) samples: usize,
    pub(super) kernel_percent: f64,
    /// The share of samples with a TCP function anywhere on the stack. On loopback that includes
    /// the receive path of the other end.
    pub(super) tcp_percent: f64,
    /// Symbols with their percentage of the samples, highest first.
    pub(super) hottest: Vec<(String, f64)>,
}

impl Profile {
    /// Parses the output of `perf script`. Each paragraph is a stack, with an address and a symbol
    /// on each line, innermost first.
    pub(super) fn from_stacks(path: PathBuf, stacks: &str) -> anyhow::Result<Self> {
        let mut samples = 0;
        let mut kernel_samples = 0;
        let mut tcp_samples = 0;
        let mut by_symbol = HashMap::<String, usize>::new();
        for stack in stacks.split("\n\n") {
            let frames: Vec<(&str, &str)> =
                stack.lines().filter_map(|line| line.trim().split_once(' ')).collect();
            let Some(&(address, symbol)) = frames.first() else { continue };
            let in_kernel = u64::from_str_radix(address, 16)? >= KERNEL_ADDRESS_MIN;
            samples += 1;
            if in_kernel {
                kernel_samples += 1;
                if frames.iter().any(|(_, symbol)| is_tcp_function(symbol)) {
                    tcp_samples += 1;
                }
            }
            let place = if in_kernel { "[k]" } else { "[u]" };
            *by_symbol.entry(format!("{place} {symbol:.70}")).or_default() += 1;
        }
        ensure!(samples > 0, "perf took no samples");

        let percent = |count: usize| 100.0 * count as f64 / samples as f64;
        let mut hottest: Vec<_> =
            by_symbol.into_iter().map(|(name, count)| (name, percent(count))).collect();
        hottest.sort_by(|(_, left), (_, right)| right.total_cmp(left));
        hottest.truncate(SYMBOLS_SHOWN);
        Ok(Self {
            path,
            samples,
            kernel_percent: percent(kernel_samples),
            tcp_percent: percent(tcp_samples),
            hottest,
        })
    }
}

fn is_tcp_function(symbol: &str) -> bool {
    symbol.trim_start_matches('_').starts_with("tcp_")
}
