//! `drain`, `evict` and `enable`.

use std::array;

use hawser_e2e::{Ending, HawserExt, Server, Session, assert_new_client_is_reset, on_both_drivers};
use hawser_rig::{Driver, WAIT_TIMEOUT, wait_until};

use crate::common::command::assert_says;
use crate::common::log::listen_address;
use crate::common::work_dir::{WorkDir, service};

on_both_drivers!(drain_keeps_connections_and_evict_resets_them);

fn drain_keeps_connections_and_evict_resets_them(driver: Driver) {
    let dir = WorkDir::new();
    let servers = [Server::start(), Server::start()];
    let hawser = dir.start(driver, &service("api", &servers));
    hawser.wait_until_ready(&servers);
    let mut session = Session::open(hawser.address());
    let backend = session.backend;
    let gets_new_ones = || {
        // They stay open together, so that least-connections tries every usable backend.
        let sessions: [_; 8] = array::from_fn(|_| Session::open(hawser.address()));
        sessions.iter().any(|session| session.backend == backend)
    };

    assert_says(&dir.control(&format!("drain {backend}")).success(), &["keeps its 1 connection\n"]);
    assert!(!gets_new_ones());
    session.assert_works();
    assert_eq!(dir.backend(backend)["operator"], "drained");
    wait_until("health to be kept apart", WAIT_TIMEOUT, || {
        dir.backend(backend)["state"] == "ready"
    });
    assert_says(&dir.control("status").success(), &["drained by an operator"]);

    assert_says(&dir.control(&format!("evict {backend}")).success(), &["1 connection reset"]);
    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
    assert!(!gets_new_ones());

    dir.control(&format!("enable {backend}")).success();
    assert!(dir.backend(backend)["operator"].is_null());
    wait_until("the backend to be used again", WAIT_TIMEOUT, gets_new_ones);
}

#[test]
fn taking_out_the_last_usable_backend_needs_force() {
    let dir = WorkDir::new();
    let [a, b] = [Server::start(), Server::start()];
    let hawser = dir.start(Driver::Uring, &service("api", [&a, &b]));
    hawser.wait_until_ready([&a, &b]);
    assert_says(&dir.control("drain 127.0.0.1").failure(1), &["--force"]);
    dir.control(&format!("drain {}", a.address)).success();
    for command in ["drain", "evict"] {
        assert_says(&dir.control(&format!("{command} {}", b.address)).failure(1), &["--force"]);
    }
    assert_eq!(Session::open(hawser.address()).backend, b.address);
    dir.control(&format!("drain {} --force", b.address)).success();
    assert_new_client_is_reset(hawser.address());
    assert_eq!(dir.control("enable 127.0.0.1").success().lines().count(), 2);
    Session::open(hawser.address()).assert_works();
}

#[test]
fn a_drain_survives_a_reload() {
    let dir = WorkDir::new();
    let [a, b, c] = [Server::start(), Server::start(), Server::start()];
    let hawser = dir.start(Driver::Uring, &service("api", [&a, &b]));
    hawser.wait_until_ready([&a, &b]);
    dir.control(&format!("drain {}", a.address)).success();
    dir.configure(&service("api", [&a, &b, &c]));
    dir.control("reload").success();
    assert_eq!(dir.backend(a.address)["operator"], "drained");
    let sessions: [_; 9] = array::from_fn(|_| Session::open(hawser.address()));
    assert!(sessions.iter().all(|session| session.backend != a.address));
}

#[test]
fn a_drain_applies_only_to_the_named_backend_and_service() {
    let dir = WorkDir::new();
    let server = Server::start();
    let hawser = dir.start(Driver::Uring, &(service("a", [&server]) + &service("b", [&server])));
    assert_says(&dir.control("drain 127.0.0.9:1").failure(1), &["there is no backend 127.0.0.9:1"]);
    dir.control(&format!("drain {} --service a --force", server.address)).success();
    assert_new_client_is_reset(listen_address(&hawser, "a"));
    Session::open(listen_address(&hawser, "b")).assert_works();
}
