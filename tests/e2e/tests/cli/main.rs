//! The command line: mistakes, environment variables and the demo.

mod demo;
mod environment;
mod usage_errors;

use std::fs;
use std::process::Command;

use hawser_rig::{PATIENCE, Process, command, hawser_binary};
use tempfile::NamedTempFile;

#[derive(Debug)]
struct Finished {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

fn hawser(arguments: &str) -> Command {
    let mut hawser = command(hawser_binary());
    hawser.args(arguments.split_whitespace());
    hawser
}

#[track_caller]
fn run_to_exit(mut command: Command) -> Finished {
    println!("{command:?}");
    let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
    command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
    let code = Process::spawn(command).wait_for_exit(2 * PATIENCE).code();
    let [stdout, stderr] = [stdout, stderr].map(|file| fs::read_to_string(file).unwrap());
    Finished { code, stdout, stderr }
}
