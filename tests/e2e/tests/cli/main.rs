//! The command line: usage errors, environment variables and the demo.

#[path = "../common/mod.rs"]
mod common;

mod demo;
mod environment;
mod usage_errors;

use std::process::Command;

use hawser_rig::{command, hawser_binary};

fn hawser(arguments: &str) -> Command {
    let mut hawser = command(hawser_binary());
    hawser.args(arguments.split_whitespace());
    hawser
}
