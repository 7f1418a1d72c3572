//! Upgrades that coincide with a renamed service, a changed symlink, a stop or `--observe`.

use std::os::unix::fs::symlink;
use std::{env, fs};

use hawser_e2e::{Ending, Server, Session, proxy};
use hawser_rig::{Driver, Hawser, Upgradable, WAIT_TIMEOUT, command, hawser_binary, run};
use tempfile::TempDir;

use crate::start;

#[test]
fn a_renamed_services_connections_can_still_be_evicted() {
    let server = Server::start();
    let service = |name: &str| {
        format!("[services.{name}]\nlisten = '127.0.0.1:0'\nbackend = '{}'", server.address)
    };
    let hawser = Upgradable::start(Hawser::builder(Driver::Uring), &service("old"));
    let mut session = Session::open(hawser.address());
    hawser.configure(&service("new"));
    hawser.upgrade();
    session.assert_works();

    run(&mut hawser.control(["evict", &server.address.to_string(), "--force"]));

    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
}

#[test]
fn a_symlink_on_the_path_is_resolved_again() {
    let server = Server::start();
    let directory = TempDir::new().unwrap();
    let link = directory.path().join("hawser");
    symlink(hawser_binary(), &link).unwrap();
    let mut launcher = command("hawser");
    launcher.env("PATH", format!("{}:{}", directory.path().display(), env::var("PATH").unwrap()));
    let builder = proxy(Driver::Uring, [&server], "--listen 127.0.0.1:0").launcher(launcher);
    let hawser = Upgradable::start(builder, "");
    fs::remove_file(&link).unwrap();
    symlink(hawser.script(r#"echo '{"event":"new"}' >&2; exec "$HAWSER" "$@""#), &link).unwrap();

    hawser.upgrade();

    assert_eq!(hawser.events_named("new").len(), 1);
}

#[test]
fn a_stop_that_comes_during_an_upgrade_stops_the_successor() {
    let server = Server::start();
    let hawser = start(Driver::Uring, &server, "");
    let script = hawser.script(r#"kill -s TERM $PPID; exec "$HAWSER" "$@""#);

    let successor = hawser.upgrade_to(&script).number("pid");

    Upgradable::wait_for_exit_of(successor);
    assert_eq!(hawser.wait_for_exit(WAIT_TIMEOUT).code(), Some(0));
}

#[test]
fn an_observer_does_not_take_over_traffic() {
    let server = Server::start();
    let hawser = start(Driver::Uring, &server, "");
    let mut session = Session::open(hawser.address());
    hawser.configure("observe = true");

    let message = hawser.fail_to_upgrade_to(hawser_binary());

    assert!(message.contains("an observer cannot take over"), "{message}");
    session.assert_works();
}
