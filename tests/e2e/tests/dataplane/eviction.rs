//! Evicting a backend resets its connections and no others.

use std::array;
use std::io::ErrorKind;

use hawser_e2e::{
    Ending, HawserExt, Kind, Link, Server, Session, on_both_drivers, proxy, server_at,
};
use hawser_rig::{Driver, WAIT_TIMEOUT, wait_until};

on_both_drivers!(
    eviction_resets_both_legs_of_that_backends_connections_only,
    eviction_resets_stalled_and_half_closed_connections,
    a_frozen_server_is_left_and_finds_its_connections_reset,
);

fn eviction_resets_both_legs_of_that_backends_connections_only(driver: Driver) {
    let servers = [Server::start(), Server::start()];
    let hawser = proxy(driver, &servers, "--probe http --probe-path /up --workers 2").start();
    hawser.wait_until_ready(&servers);
    let failing = &servers[0];
    let links = (0..1200).map(|_| Link::open(hawser.address()));
    let (mut evicted, mut kept): (Vec<_>, Vec<_>) =
        links.partition(|link| link.backend == failing.address);
    assert!(evicted.len() > 500 && kept.len() > 500);

    failing.set_path("/up", 503, "");

    for link in &mut evicted {
        link.assert_reset_at_both_ends();
    }
    for link in &mut kept {
        link.assert_works();
    }
    assert_eq!(Link::open(hawser.address()).backend, servers[1].address);
    let eviction = hawser.wait_for_eviction(failing.address);
    assert_eq!(eviction.number("connections"), evicted.len() as u64);
    assert!(eviction.text("reason").contains("503"), "{eviction:?}");
}

fn eviction_resets_stalled_and_half_closed_connections(driver: Driver) {
    let mut servers = [Server::start(), Server::start()];
    let flags = "--probe http --probe-path /up --balance affinity";
    let hawser = proxy(driver, &servers, flags).start();
    hawser.wait_until_ready(&servers);
    let mut links: [_; 4] = array::from_fn(|_| Link::open(hawser.address()));
    links[0].client.send_until_stalled();
    links[1].server.send_until_stalled();
    links[2].client.half_close();
    links[3].server.half_close();

    server_at(&mut servers, links[0].backend).set_path("/up", 503, "");

    for (index, link) in links.iter().enumerate() {
        assert!(link.client.is_reset_within(WAIT_TIMEOUT), "client {index}");
        assert!(link.server.is_reset_within(WAIT_TIMEOUT), "server {index}");
    }
    hawser.stop_cleanly();
}

fn a_frozen_server_is_left_and_finds_its_connections_reset(driver: Driver) {
    let mut servers = [Server::start(), Server::start()];
    let hawser = proxy(driver, &servers, "--probe websocket --balance affinity").start();
    hawser.wait_until_ready(&servers);
    let mut session = Session::open(hawser.address());
    let in_use = server_at(&mut servers, session.backend);

    in_use.freeze();
    let error = session.request().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    assert_ne!(Session::open(hawser.address()).backend, in_use.address);

    in_use.thaw();
    wait_until("the server to see the reset", WAIT_TIMEOUT, || {
        in_use.recorded().connections_of(Kind::Traffic)[0].ending == Some(Ending::Reset)
    });
}
