//! `drain`, `evict` and `enable`.

use hawser_e2e::{Ending, HawserExt, Server, Session, assert_turned_away, on_both_drivers};
use hawser_rig::{Driver, PATIENCE, wait_until};

use crate::common::work_dir::{Site, assert_says, port_of, service};

on_both_drivers!(drain_keeps_connections_and_evict_resets_them);

fn drain_keeps_connections_and_evict_resets_them(driver: Driver) {
    let (site, servers) = (Site::new(), [(); 2].map(|()| Server::start()));
    let hawser = site.start(driver, &service("api", &servers));
    hawser.wait_until_ready(&servers);
    let mut session = Session::open(hawser.address());
    let backend = session.backend;
    let gets_new_ones =
        || [(); 8].map(|()| Session::open(hawser.address())).iter().any(|s| s.backend == backend);

    assert_says(&site.ask(&format!("drain {backend}")).success(), &["keeps its 1 connection\n"]);
    assert!(!gets_new_ones());
    session.assert_works();
    assert_eq!(site.backend(backend)["operator"], "drained");
    wait_until("health to be kept apart", PATIENCE, || site.backend(backend)["state"] == "ready");
    assert_says(&site.ask("status").success(), &["drained by an operator"]);

    assert_says(&site.ask(&format!("evict {backend}")).success(), &["1 connection reset"]);
    assert_eq!(session.ending_within(PATIENCE), Some(Ending::Reset));
    assert!(!gets_new_ones());

    site.ask(&format!("enable {backend}")).success();
    assert!(site.backend(backend)["operator"].is_null());
    wait_until("the backend to be used again", PATIENCE, gets_new_ones);
}

#[test]
fn taking_out_the_last_usable_backend_needs_force() {
    let (site, [a, b]) = (Site::new(), [(); 2].map(|()| Server::start()));
    let hawser = site.start(Driver::Uring, &service("api", [&a, &b]));
    hawser.wait_until_ready([&a, &b]);
    assert_says(&site.ask("drain 127.0.0.1").failure(1), &["--force"]);
    site.ask(&format!("drain {}", a.address)).success();
    for command in ["drain", "evict"] {
        assert_says(&site.ask(&format!("{command} {}", b.address)).failure(1), &["--force"]);
    }
    assert_eq!(Session::open(hawser.address()).backend, b.address);
    site.ask(&format!("drain {} --force", b.address)).success();
    assert_turned_away(hawser.address());
    assert_eq!(site.ask("enable 127.0.0.1").success().lines().count(), 2);
    Session::open(hawser.address()).assert_works();
}

#[test]
fn an_order_survives_a_reload() {
    let (site, [a, b, c]) = (Site::new(), [(); 3].map(|()| Server::start()));
    let hawser = site.start(Driver::Uring, &service("api", [&a, &b]));
    hawser.wait_until_ready([&a, &b]);
    site.ask(&format!("drain {}", a.address)).success();
    site.configure(&service("api", [&a, &b, &c]));
    site.ask("reload").success();
    assert_eq!(site.backend(a.address)["operator"], "drained");
    let sessions = [(); 9].map(|()| Session::open(hawser.address()));
    assert!(sessions.iter().all(|session| session.backend != a.address));
}

#[test]
fn an_order_reaches_only_what_it_names() {
    let (site, server) = (Site::new(), Server::start());
    let hawser = site.start(Driver::Uring, &(service("a", [&server]) + &service("b", [&server])));
    assert_says(&site.ask("drain 127.0.0.9:1").failure(1), &["there is no backend 127.0.0.9:1"]);
    site.ask(&format!("drain {} --service a --force", server.address)).success();
    assert_turned_away(port_of(&hawser, "a"));
    Session::open(port_of(&hawser, "b")).assert_works();
}
