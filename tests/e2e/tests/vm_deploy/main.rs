//! The output of `deploy/build`, installed on a machine with a real systemd. `deploy/test` boots a
//! virtual machine, runs these tests in it one at a time, and discards it.

mod ansible;
mod binaries;
mod node;
mod packages;

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use hawser_e2e::{Ending, Server, Session, server_at};
use hawser_rig::{WAIT_TIMEOUT, command, run};

/// Every test calls this first, because the tests install packages and overwrite files in `/etc`.
fn assert_disposable() {
    let kernel = fs::read_to_string("/proc/cmdline").unwrap();
    assert!(kernel.contains("hawser.disposable"), "only deploy/test may run this");
}

/// Runs a shell script, and returns its trimmed standard output.
#[track_caller]
fn sh(script: &str) -> String {
    run(command("sh").args(["-ec", script])).trim().to_owned()
}

fn write(path: &str, text: &str) {
    fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[track_caller]
fn assert_relays_and_fails_over(listener: SocketAddr, servers: &mut [Server]) {
    let mut session = Session::open(listener);
    session.assert_works();
    let frozen = server_at(servers, session.backend);
    frozen.freeze();
    assert_eq!(session.ending_within(2 * WAIT_TIMEOUT), Some(Ending::Reset));
    let mut next = Session::open(listener);
    assert_ne!(next.backend, session.backend);
    next.assert_works();
    frozen.thaw();
}
