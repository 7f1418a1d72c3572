//! Where io_uring is denied, hawser falls back to epoll and logs the reason.

use std::os::unix::process::ExitStatusExt;

use hawser_e2e::{HawserExt, Link, Server, proxy};
use hawser_rig::{Driver, Hawser, HawserBuilder, WAIT_TIMEOUT, command, hawser_binary};

fn denied(driver: Driver, server: &Server, action: impl ToString) -> HawserBuilder {
    let mut launcher = command(env!("CARGO_BIN_EXE_deny_io_uring"));
    launcher.arg(action.to_string()).arg(hawser_binary());
    proxy(driver, [server], "--probe http --listen 127.0.0.1:0").launcher(launcher)
}

fn assert_serves_and_stops(hawser: &Hawser, server: &Server) {
    hawser.wait_until_ready([server]);
    let mut link = Link::open(hawser.address());
    link.assert_works();
    link.server.transfer(&mut link.client, 4 << 20);
    drop(link);
    hawser.stop_cleanly();
}

#[test]
fn auto_prefers_io_uring() {
    let server = Server::start();
    let hawser = proxy(Driver::Uring, [&server], "--probe http").auto_io().start();
    assert_serves_and_stops(&hawser, &server);
}

#[test]
fn auto_falls_back_to_epoll_and_says_why() {
    let server = Server::start();
    for errno in [libc::EPERM, libc::ENOSYS, libc::ENOMEM] {
        let hawser = denied(Driver::Epoll, &server, errno).auto_io().start();
        let started = &hawser.events_named("started")[0];
        assert!(started.text("reason").contains(&format!("os error {errno}")), "{started:?}");
        assert_serves_and_stops(&hawser, &server);
    }
}

#[test]
fn io_uring_asked_for_by_name_does_not_fall_back() {
    let server = Server::start();
    let hawser = denied(Driver::Uring, &server, libc::EPERM).spawn();

    assert_eq!(hawser.wait_for_exit(WAIT_TIMEOUT).code(), Some(1));
    assert!(hawser.events().last().unwrap().line.contains("io_uring"));
}

#[test]
fn epoll_makes_no_io_uring_call() {
    let server = Server::start();
    let control = denied(Driver::Uring, &server, "kill").spawn();
    assert_eq!(control.wait_for_exit(WAIT_TIMEOUT).signal(), Some(libc::SIGSYS));

    assert_serves_and_stops(&denied(Driver::Epoll, &server, "kill").start(), &server);
}
