//! `upgrade`: a new process takes over the listeners and the open connections.
//!
//! The old process keeps its own copy of everything until its last word, so whatever goes wrong
//! before that, it kills the new one and carries on.

mod giving;
mod taking;
mod wire;

pub(super) use giving::{Succession, hand_over, own_binary};
pub(crate) use taking::report_failure;
pub(super) use taking::{Heritage, Predecessor};
#[cfg(fuzzing)]
pub(crate) use wire::fuzz_wire;
