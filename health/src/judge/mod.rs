//! Decides which backends get new connections, which are evicted, and which probes to send.
//!
//! The [`Judge`] is pure: it takes the time and a random seed as arguments, and returns
//! [`Action`]s for its caller to perform. `docs/health.md` describes its behaviour and holds the
//! rules that comments here cite by number. `docs/glossary.md` defines the terms.
//!
//! | Question | Module |
//! |---|---|
//! | What goes in and what comes out? | `types`, `evidence` |
//! | What happens on each input, and in each step? | `engine` |
//! | When is a probe sent? | `schedule`, `intervals`, `steady_traffic` |
//! | When does a test count as failing? | `check`, `latency`, `own_lag` |
//! | Why is a backend in its state? | `state`, `backend` |
//! | Why is a backend evicted? | `eviction_reasons`, then `eviction` and `witness` |
//! | Why does the work for a backend not grow with their number? | `pace`, `overview` |

// `clippy.toml` lists the functions that read a clock or sleep.
#![deny(clippy::disallowed_methods)]

mod backend;
mod check;
mod clock;
mod deprecated;
mod engine;
mod eviction;
mod eviction_check;
mod eviction_reasons;
mod evidence;
mod hint_budget;
mod intervals;
mod latency;
mod overview;
mod own_lag;
mod own_trouble;
mod pace;
mod pool;
mod probe_history;
mod recoveries;
#[cfg(test)]
mod scale_tests;
mod schedule;
mod state;
mod steady_traffic;
mod types;
mod witness;

pub use self::engine::Judge;
pub use self::evidence::Evidence;
pub(crate) use self::probe_history::{ProbeSettings, ReadinessScope};
pub use self::types::{
    Action, Hint, Outcome, Policy, Probe, Role, Standing, State, Test, Tests, Traffic,
};
