//! `reload` and SIGHUP.

use std::net::{SocketAddr, TcpListener, TcpStream};

use hawser_e2e::{HawserExt, Server, Session, on_both_drivers};
use hawser_rig::{Driver, PATIENCE, wait_until};
use rustix::process::Signal;

use crate::site::{Site, assert_says, logged, port_of, service};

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
