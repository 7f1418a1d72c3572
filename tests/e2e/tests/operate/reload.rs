//! `reload` and SIGHUP.

use std::array;
use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use hawser_e2e::{Ending, HawserExt, Pki, Probes, Server, Session, on_both_drivers};
use hawser_rig::{Driver, WAIT_TIMEOUT, wait_until};
use rustix::process::Signal;

use crate::common::command::assert_says;
use crate::common::log::{listen_address, wait_for_named};
use crate::common::work_dir::{WorkDir, service};

on_both_drivers!(
    services_come_and_go_and_connections_stay,
    sighup_changes_the_backends,
    a_listener_moves_and_its_connections_stay,
);

fn wait_until_closed(address: SocketAddr) {
    wait_until("the listener to close", WAIT_TIMEOUT, || TcpStream::connect(address).is_err());
}

fn services_come_and_go_and_connections_stay(driver: Driver) {
    let dir = WorkDir::new();
    let [a, b, c] = [Server::start(), Server::start(), Server::start()];
    let hawser = dir.start(driver, &(service("kept", [&a]) + &service("old", [&b])));
    let kept = listen_address(&hawser, "kept");
    let old = listen_address(&hawser, "old");
    let chatters = [kept, old].map(|port| Session::open(port).request_in_background());

    dir.configure(&(service("kept", [&a]) + &service("new", [&c])));
    assert_says(&dir.control("reload").success(), &["as configured now"]);
    assert_eq!(Session::open(listen_address(&hawser, "new")).backend, c.address);
    assert_eq!(Session::open(kept).backend, a.address);
    wait_until_closed(old);
    let status = dir.status();
    let names: Vec<_> = status["services"].as_array().unwrap().iter().map(|s| &s["name"]).collect();
    assert_eq!(names, ["kept", "new"]);

    assert_says(&dir.control("reload").success(), &["unchanged"]);
    for request_loop in chatters {
        request_loop.stop().expect("a connection from before the reload");
    }
}

fn sighup_changes_the_backends(driver: Driver) {
    let dir = WorkDir::new();
    let [kept, old, new] = [Server::start(), Server::start(), Server::start()];
    let hawser = dir.start(driver, &service("api", [&kept]));
    let request_loop = Session::open(hawser.address()).request_in_background();
    dir.configure(&service("api", [&kept, &old]));
    hawser.signal(Signal::HUP);
    hawser.wait_until_ready([&old]);

    dir.configure(&service("api", [&kept, &new]));
    hawser.signal(Signal::HUP);
    hawser.wait_until_ready([&kept, &new]);
    let sessions: [_; 8] = array::from_fn(|_| Session::open(hawser.address()));
    assert!(sessions.iter().any(|session| session.backend == new.address));
    assert!(sessions.iter().all(|session| session.backend != old.address));
    request_loop.stop().expect("the connection to the backend that stayed");
}

fn a_listener_moves_and_its_connections_stay(driver: Driver) {
    let dir = WorkDir::new();
    let server = Server::start();
    let file = service("api", [&server]);
    let hawser = dir.start(driver, &file);
    let old = hawser.address();
    let request_loop = Session::open(old).request_in_background();
    dir.configure(&file.replace("127.0.0.1:0", "127.0.0.2:0"));
    dir.control("reload").success();
    wait_for_named(&hawser, "reloaded");
    let new = listen_address(&hawser, "api");
    assert_eq!(new.ip().to_string(), "127.0.0.2");
    Session::open(new).assert_works();
    wait_until_closed(old);
    request_loop.stop().expect("the connection through the old listener");
}

#[test]
fn a_reload_that_fails_changes_nothing_and_says_why() {
    let dir = WorkDir::new();
    let [a, b] = [Server::start(), Server::start()];
    let hawser = dir.start(Driver::Uring, &service("api", [&a]));
    let request_loop = Session::open(hawser.address()).request_in_background();
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = busy.local_addr().unwrap().to_string();
    let other = service("other", [&b]);
    for (addition, cause) in [
        ("prob = \"tcp\"".to_owned(), "hawser.toml:5: "),
        (other.replace("127.0.0.1:0", &busy), "address already in use"),
        (other.replace("http", "https") + "ca = \"missing.crt\"", "missing.crt"),
    ] {
        dir.configure(&(service("api", [&b]) + &addition));
        assert_says(&dir.control("reload").failure(1), &["nothing was changed", cause]);
        assert_eq!(Session::open(hawser.address()).backend, a.address);
        assert_eq!(dir.status()["services"].as_array().unwrap().len(), 1);
        assert!(dir.backend(b.address).is_null());
    }

    dir.configure("[half written");
    hawser.signal(Signal::HUP);
    hawser.wait_for_event("the reason", WAIT_TIMEOUT, |event| {
        event.is("reload_failed") && event.text("reason").contains("hawser.toml:1: ")
    });
    request_loop.stop().expect("the connection from before");
}

#[test]
fn a_reload_names_a_setting_that_needs_an_upgrade() {
    let dir = WorkDir::new();
    let server = Server::start();
    let _hawser = dir.start(Driver::Uring, &format!("workers = 1\n{}", service("a", [&server])));
    dir.configure(&format!("workers = 2\n{}", service("a", [&server])));
    assert_says(&dir.control("reload").success(), &["workers changes only with `hawser upgrade`"]);
    assert_eq!(dir.status()["workers"], 1);
}

#[test]
fn probes_that_a_reload_drops_are_sent_again() {
    let dir = WorkDir::new();
    let server = Server::start();
    let file = |after: &str| service("a", [&server]) + &format!("failover-after = '{after}'");
    let hawser = dir.start(Driver::Uring, &file("8s"));
    hawser.wait_until_ready([&server]);
    server.set_probes(Probes::Hang);
    hawser.wait_for_state(server.address, "suspect", WAIT_TIMEOUT);

    dir.configure(&file("7s"));
    dir.control("reload").success();
    server.set_probes(Probes::Answer);

    hawser.wait_until_ready([&server]);
    let states = hawser.events_named("state");
    assert!(states.iter().all(|event| event.text("state") != "down"), "{states:?}");
}

#[test]
fn clients_wait_for_the_first_verdict_of_another_probe() {
    let dir = WorkDir::new();
    let server = Server::start();
    let file = service("a", [&server]) + "when-none-ready = 'refuse'";
    let hawser = dir.start(Driver::Uring, &file.replace("http", "tcp"));
    hawser.wait_until_ready([&server]);
    server.set_probes(Probes::Delay(Duration::from_millis(300)));

    dir.configure(&file);
    dir.control("reload").success();

    Session::open(hawser.address()).assert_works();
}

#[test]
fn a_credential_file_that_has_gone_bad_fails_a_reload_of_the_same_settings() {
    let dir = WorkDir::new();
    let server = Server::start();
    let pki = Pki::default();
    pki.write_files(&dir.path(""));
    let file = service("a", [&server]).replace("http", "https") + "ca = 'ca.crt'";
    let _hawser = dir.start(Driver::Uring, &file);
    fs::write(dir.path("ca.crt"), "torn").unwrap();
    assert_says(&dir.control("reload").failure(1), &["nothing was changed", "ca.crt"]);
}

#[test]
fn a_reload_that_leaves_only_drained_backends_says_so() {
    let dir = WorkDir::new();
    let [a, b] = [Server::start(), Server::start()];
    let hawser = dir.start(Driver::Uring, &service("api", [&a, &b]));
    hawser.wait_until_ready([&a, &b]);
    dir.control(&format!("drain {}", a.address)).success();
    assert!(!dir.control("reload").success().contains("every backend"));
    dir.configure(&service("api", [&a]));
    assert_says(&dir.control("reload").success(), &["every backend that api has", "hawser enable"]);
}

#[test]
fn evict_reaches_the_connections_of_a_renamed_service() {
    let dir = WorkDir::new();
    let server = Server::start();
    let hawser = dir.start(Driver::Uring, &service("old", [&server]));
    let mut session = Session::open(hawser.address());
    dir.configure(&service("new", [&server]));
    dir.control("reload").success();

    let output = dir.control(&format!("evict {} --force", server.address)).success();

    assert_says(&output, &["old: ", "1 connection reset"]);
    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
}
