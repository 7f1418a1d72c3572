//! Runs a test once for each seed, and says how to replay the one that fails.

const SEED: &str = "HAWSER_SIM_SEED";
const SCALE: &str = "HAWSER_SIM_SCALE";

/// Runs `test` with `count` seeds, unless the environment names one seed or scales the count.
pub fn for_seeds(count: u64, test: impl Fn(u64)) {
    let seeds = match replayed() {
        Some(seed) => seed..seed + 1,
        None => 0..count * number(SCALE).unwrap_or(1).max(1),
    };
    for seed in seeds {
        let _hint = ReplayHint(seed);
        test(seed);
    }
}

pub(crate) fn replayed() -> Option<u64> {
    number(SEED)
}

fn number(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}")))
}

/// Prints the seed if it is dropped by a panic.
struct ReplayHint(u64);

impl Drop for ReplayHint {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay this with {SEED}={}", self.0);
        }
    }
}
