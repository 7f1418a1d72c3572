//! Seeded random traffic, checked byte for byte at both ends.

mod end;
mod plan;

use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use self::end::Report;
use self::plan::EndPlan;
pub use self::plan::Plan;
use crate::Link;
pub use crate::pattern::Pattern;

/// Returns a generator seeded from `TEST_SEED`, or at random. The seed fixes the plans but not the
/// timing of threads.
pub fn seeded_rng() -> Rng {
    let seed = match std::env::var("TEST_SEED") {
        Ok(text) => text.parse().expect("TEST_SEED is a number"),
        Err(_) => fastrand::u64(..),
    };
    println!("replay with TEST_SEED={seed}");
    Rng::with_seed(seed)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Everything arrived, or one end reset as planned and the other saw it.
    AsPlanned,
    /// The proxy ended the connection early, and neither end mistook that for the end of the data.
    Cut,
}

/// Runs `plan` over `link`. An open-ended plan stops sending when `finish` is set.
///
/// Fails if a wrong byte arrives, if an end gets stuck, or if an incomplete stream ends with a FIN.
pub fn play(link: Link, plan: Plan, finish: &AtomicBool) -> Result<Outcome> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let client = end::play(link.client.stream, plan.client, plan.server.seed, finish);
    let server = end::play(link.server.stream, plan.server, plan.client.seed, finish);
    let client = async { client.await.context("at the client") };
    let server = async { server.await.context("at the server") };
    let reports = runtime.block_on(async { tokio::try_join!(client, server) });
    let (client, server) = reports.with_context(|| format!("{plan:?}"))?;

    let describe = || format!("{plan:?}\nclient: {client:?}\nserver: {server:?}");
    let up = is_complete(client, server, plan.server).with_context(describe)?;
    let down = is_complete(server, client, plan.client).with_context(describe)?;
    let as_planned = (up && down) || plan.client.resets || plan.server.resets;
    Ok(if as_planned { Outcome::AsPlanned } else { Outcome::Cut })
}

fn is_complete(sender: Report, receiver: Report, receiving: EndPlan) -> Result<bool> {
    ensure!(receiver.received <= sender.sent, "more arrived than was sent");
    let complete = sender.half_closed && receiver.received == sender.sent;
    ensure!(
        complete || receiver.was_reset || receiving.resets,
        "a cut stream ended in a clean EOF"
    );
    Ok(complete && !receiver.was_reset)
}
