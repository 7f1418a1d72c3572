//! `hawser upgrade`: a new process takes over the listeners and the open connections.
//!
//! The old process is the [`parent`]. It starts the new binary as its [`child`], and the two
//! exchange the messages of [`protocol`] over a [`channel`].
//!
//! The parent keeps its own copy of every descriptor until it has sent `Commit`. If anything goes
//! wrong before that, it rolls back: it kills the child and resumes its own connections.

mod channel;
pub(crate) mod child;
mod clock;
mod error;
mod oom_score;
pub(crate) mod parent;
mod protocol;
mod transfer;

#[cfg(fuzzing)]
pub(crate) use channel::fuzz_channel;
pub(crate) use error::UpgradeError;
