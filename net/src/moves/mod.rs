//! The policy for planned moves. A planned move resets a healthy connection so that its client
//! returns to a better place. Reclaiming, leaving a fallback and rebalancing are planned moves.
//!
//! Everything here is pure: it takes the time and any random number as arguments.
//!
//! | Question | Module |
//! |---|---|
//! | How long are the waits? | `pace` |
//! | How many connections may be reset now? | `schedule` |
//! | Does this connection have a request outstanding? | `activity` |
//! | Which connections are in the wrong place? | `placement` |
//! | Is there any sign of trouble? | `history` |
//! | What should a service do now? | `planner`, which joins the others |

// `clippy.toml` lists the functions that read a clock or sleep.
#![deny(clippy::disallowed_methods)]

mod activity;
mod history;
mod pace;
mod placement;
mod planner;
mod schedule;
#[cfg(test)]
mod tests;

pub use activity::Activity;
pub use history::Trouble;
pub use pace::Pace;
pub use placement::{Candidate, Goal, Placement};
pub use planner::{Decision, Planner, Round};
pub use schedule::{Allowance, RESETS_PER_ROUND_MAX, RETURN_WINDOW, ROUND_INTERVAL, Schedule};
