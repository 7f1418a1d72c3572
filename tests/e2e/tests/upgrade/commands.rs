//! Commands that arrive while an upgrade is under way.

use std::fs;
use std::thread;

use hawser_e2e::Server;
use hawser_rig::{Driver, WAIT_TIMEOUT, run, wait_until};
use tempfile::TempDir;

use crate::start;

#[test]
fn they_wait_and_are_carried_out_by_the_new_process() {
    let server = Server::start();
    let hawser = start(Driver::Uring, &server, "");
    let socket = hawser.events_named("control")[0].text("socket").to_owned();
    let directory = TempDir::new().unwrap();
    let [begun, go] = ["begun", "go"].map(|name| directory.path().join(name));
    let slow = hawser.script(&format!(
        r#"touch {begun:?}; until [ -e {go:?} ]; do sleep 0.01; done; exec "$HAWSER" "$@""#
    ));

    thread::scope(|scope| {
        scope.spawn(|| hawser.upgrade_to(&slow));
        wait_until("the upgrade to begin", WAIT_TIMEOUT, || begun.exists());
        scope.spawn(|| run(&mut hawser.control(["drain", "127.0.0.1", "--force"])));
        scope.spawn(|| run(&mut hawser.control(["reload"])));
        // The table has the listener, and the server's end of each of the three commands.
        wait_until("both to connect", WAIT_TIMEOUT, || {
            let table = fs::read_to_string("/proc/net/unix").unwrap();
            table.lines().filter(|line| line.ends_with(&socket)).count() >= 4
        });
        fs::write(&go, "").unwrap();
    });

    let status = hawser.status();
    assert_ne!(status["pid"], hawser.id());
    assert_eq!(status["services"][0]["backends"][0]["operator"], "drained");
}
