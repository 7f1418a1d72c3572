//! `reload` and SIGHUP.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use hawser_e2e::{Ending, HawserExt, Pki, Probes, Server, Session, on_both_drivers};
use hawser_rig::{Driver, PATIENCE, wait_until};
use rustix::process::Signal;

use crate::common::work_dir::{Site, assert_says, logged, port_of, service};

on_both_drivers!(
    services_come_and_go_and_connections_stay,
    sighup_changes_the_backends,
    a_listener_moves_and_its_connections_stay,
);

fn wait_until_closed(address: SocketAddr) {
    wait_until("the listener to close", PATIENCE, || TcpStream::connect(address).is_err());
}

fn services_come_and_go_and_connections_stay(driver: Driver) {
    let (site, [a, b, c]) = (Site::new(), [(); 3].map(|()| Server::start()));
    let hawser = site.start(driver, &(service("kept", [&a]) + &service("old", [&b])));
    let (kept, old) = (port_of(&hawser, "kept"), port_of(&hawser, "old"));
    let chatters = [kept, old].map(|port| Session::open(port).chatter());

    site.configure(&(service("kept", [&a]) + &service("new", [&c])));
    assert_says(&site.ask("reload").success(), &["as configured now"]);
    assert_eq!(Session::open(port_of(&hawser, "new")).backend, c.address);
    assert_eq!(Session::open(kept).backend, a.address);
    wait_until_closed(old);
    let status = site.status();
    let names: Vec<_> = status["services"].as_array().unwrap().iter().map(|s| &s["name"]).collect();
    assert_eq!(names, ["kept", "new"]);

    assert_says(&site.ask("reload").success(), &["unchanged"]);
    for chatter in chatters {
        chatter.stop().expect("a connection from before the reload");
    }
}

fn sighup_changes_the_backends(driver: Driver) {
    let (site, [kept, old, new]) = (Site::new(), [(); 3].map(|()| Server::start()));
    let hawser = site.start(driver, &service("api", [&kept]));
    let chatter = Session::open(hawser.address()).chatter();
    site.configure(&service("api", [&kept, &old]));
    hawser.signal(Signal::HUP);
    hawser.wait_until_ready([&old]);

    site.configure(&service("api", [&kept, &new]));
    hawser.signal(Signal::HUP);
    hawser.wait_until_ready([&kept, &new]);
    let sessions = [(); 8].map(|()| Session::open(hawser.address()));
    assert!(sessions.iter().any(|session| session.backend == new.address));
    assert!(sessions.iter().all(|session| session.backend != old.address));
    chatter.stop().expect("the connection to the backend that stayed");
}

fn a_listener_moves_and_its_connections_stay(driver: Driver) {
    let (site, server) = (Site::new(), Server::start());
    let file = service("api", [&server]);
    let hawser = site.start(driver, &file);
    let old = hawser.address();
    let chatter = Session::open(old).chatter();
    site.configure(&file.replace("127.0.0.1:0", "127.0.0.2:0"));
    site.ask("reload").success();
    logged(&hawser, "reloaded");
    let new = port_of(&hawser, "api");
    assert_eq!(new.ip().to_string(), "127.0.0.2");
    Session::open(new).assert_works();
    wait_until_closed(old);
    chatter.stop().expect("the connection through the old listener");
}

#[test]
fn a_reload_that_fails_changes_nothing_and_says_why() {
    let (site, [a, b]) = (Site::new(), [(); 2].map(|()| Server::start()));
    let hawser = site.start(Driver::Uring, &service("api", [&a]));
    let chatter = Session::open(hawser.address()).chatter();
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = busy.local_addr().unwrap().to_string();
    let other = service("other", [&b]);
    for (addition, cause) in [
        ("prob = \"tcp\"".to_owned(), "hawser.toml:5: "),
        (other.replace("127.0.0.1:0", &busy), "address already in use"),
        (other.replace("http", "https") + "ca = \"missing.crt\"", "missing.crt"),
    ] {
        site.configure(&(service("api", [&b]) + &addition));
        assert_says(&site.ask("reload").failure(1), &["nothing was changed", cause]);
        assert_eq!(Session::open(hawser.address()).backend, a.address);
        assert_eq!(site.status()["services"].as_array().unwrap().len(), 1);
        assert!(site.backend(b.address).is_null());
    }

    site.configure("[half written");
    hawser.signal(Signal::HUP);
    hawser.wait_for_event("the reason", PATIENCE, |event| {
        event.is("reload_failed") && event.text("reason").contains("hawser.toml:1: ")
    });
    chatter.stop().expect("the connection from before");
}

#[test]
fn a_setting_of_the_process_is_named_as_waiting() {
    let (site, server) = (Site::new(), Server::start());
    let _hawser = site.start(Driver::Uring, &format!("workers = 1\n{}", service("a", [&server])));
    site.configure(&format!("workers = 2\n{}", service("a", [&server])));
    assert_says(&site.ask("reload").success(), &["workers changes only with `hawser upgrade`"]);
    assert_eq!(site.status()["workers"], 1);
}

#[test]
fn probes_that_a_reload_drops_are_sent_again() {
    let (site, server) = (Site::new(), Server::start());
    let file = |after: &str| service("a", [&server]) + &format!("failover-after = '{after}'");
    let hawser = site.start(Driver::Uring, &file("8s"));
    hawser.wait_until_ready([&server]);
    server.set_probes(Probes::Hang);
    hawser.wait_for_state(server.address, "suspect", PATIENCE);

    site.configure(&file("7s"));
    site.ask("reload").success();
    server.set_probes(Probes::Answer);

    hawser.wait_until_ready([&server]);
    let states = hawser.events_named("state");
    assert!(states.iter().all(|event| event.text("state") != "down"), "{states:?}");
}

#[test]
fn clients_wait_for_the_first_verdict_of_another_probe() {
    let (site, server) = (Site::new(), Server::start());
    let file = service("a", [&server]) + "when-none-ready = 'refuse'";
    let hawser = site.start(Driver::Uring, &file.replace("http", "tcp"));
    hawser.wait_until_ready([&server]);
    server.set_probes(Probes::Delay(Duration::from_millis(300)));

    site.configure(&file);
    site.ask("reload").success();

    Session::open(hawser.address()).assert_works();
}

#[test]
fn a_credential_file_that_has_gone_bad_fails_a_reload_of_the_same_settings() {
    let (site, server, pki) = (Site::new(), Server::start(), Pki::default());
    pki.write_files(&site.path(""));
    let file = service("a", [&server]).replace("http", "https") + "ca = 'ca.crt'";
    let _hawser = site.start(Driver::Uring, &file);
    fs::write(site.path("ca.crt"), "torn").unwrap();
    assert_says(&site.ask("reload").failure(1), &["nothing was changed", "ca.crt"]);
}

#[test]
fn a_reload_that_leaves_only_drained_backends_says_so() {
    let (site, [a, b]) = (Site::new(), [(); 2].map(|()| Server::start()));
    let hawser = site.start(Driver::Uring, &service("api", [&a, &b]));
    hawser.wait_until_ready([&a, &b]);
    site.ask(&format!("drain {}", a.address)).success();
    assert!(!site.ask("reload").success().contains("every backend"));
    site.configure(&service("api", [&a]));
    assert_says(&site.ask("reload").success(), &["every backend that api has", "hawser enable"]);
}

#[test]
fn evict_reaches_the_connections_of_a_renamed_service() {
    let (site, server) = (Site::new(), Server::start());
    let hawser = site.start(Driver::Uring, &service("old", [&server]));
    let mut session = Session::open(hawser.address());
    site.configure(&service("new", [&server]));
    site.ask("reload").success();

    let said = site.ask(&format!("evict {} --force", server.address)).success();

    assert_says(&said, &["old: ", "1 connection reset"]);
    assert_eq!(session.ending_within(PATIENCE), Some(Ending::Reset));
}
