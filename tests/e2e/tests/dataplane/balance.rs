//! How connections are spread over workers and over backends.

use std::array;
use std::net::{SocketAddr, TcpStream};

use hawser_e2e::{HawserExt, Kind, Link, Server, Session, on_both_drivers, proxy, server_at};
use hawser_rig::{Driver, Hawser, WAIT_TIMEOUT, wait_until};

on_both_drivers!(
    connections_arriving_one_by_one_spread_evenly_over_workers,
    a_burst_of_connections_spreads_evenly_over_workers,
    least_connections_is_even_across_workers,
    least_connections_refills_the_emptiest_backend,
    affinity_keeps_to_one_backend_whatever_the_order,
    affinity_moves_only_new_connections,
);

fn open_links(hawser: &Hawser, count: usize) -> Vec<Link> {
    (0..count).map(|_| Link::open(hawser.address())).collect()
}

fn count_on(links: &[Link], server: &Server) -> usize {
    links.iter().filter(|link| link.backend == server.address).count()
}

#[track_caller]
fn assert_four_workers_served_about_a_hundred_each(hawser: &Hawser) {
    let served = hawser.stop_cleanly().connections_by_worker;
    assert_eq!((served.len(), served.iter().sum()), (4, 400));
    assert!(served.iter().all(|count| (75..=125).contains(count)), "{served:?}");
}

fn connections_arriving_one_by_one_spread_evenly_over_workers(driver: Driver) {
    let server = Server::start();
    let hawser = proxy(driver, [&server], "--probe none --workers 4").start();
    drop(open_links(&hawser, 400));

    assert_four_workers_served_about_a_hundred_each(&hawser);
}

fn a_burst_of_connections_spreads_evenly_over_workers(driver: Driver) {
    let server = Server::start();
    let hawser = proxy(driver, [&server], "--probe none --workers 4").start();
    let address = hawser.address();
    hawser.freeze();
    let connect = |_| TcpStream::connect_timeout(&address, WAIT_TIMEOUT).unwrap();
    let clients: Vec<_> = (0..400).map(connect).collect();
    hawser.thaw();
    wait_until("every dial", WAIT_TIMEOUT, || {
        server.recorded().connections_of(Kind::Silent).len() == 400
    });
    drop(clients);

    assert_four_workers_served_about_a_hundred_each(&hawser);
}

fn least_connections_is_even_across_workers(driver: Driver) {
    let servers = [Server::start(), Server::start(), Server::start()];
    let hawser = proxy(driver, &servers, "--probe http --workers 2").start();
    hawser.wait_until_ready(&servers);

    let links = open_links(&hawser, 90);
    let counts = servers.each_ref().map(|server| count_on(&links, server));
    assert!(counts.iter().all(|count| (28..=32).contains(count)), "{counts:?}");
}

fn least_connections_refills_the_emptiest_backend(driver: Driver) {
    let servers = [Server::start(), Server::start(), Server::start()];
    let flags = "--probe none --workers 1 --balance least-connections";
    let hawser = proxy(driver, &servers, flags).start();
    let mut links = open_links(&hawser, 30);
    let descriptors = hawser.descriptors();
    assert_eq!(count_on(&links, &servers[1]), 10);

    links.retain(|link| link.backend != servers[1].address);
    hawser.wait_for_descriptors(descriptors - 20);

    assert_eq!(count_on(&open_links(&hawser, 9), &servers[1]), 9);
}

#[track_caller]
fn sole_backend(hawser: &Hawser) -> SocketAddr {
    let links = open_links(hawser, 12);
    assert!(links.iter().all(|link| link.backend == links[0].backend));
    links[0].backend
}

fn affinity_keeps_to_one_backend_whatever_the_order(driver: Driver) {
    let mut servers = [Server::start(), Server::start(), Server::start()];
    let choices: [_; 3] = array::from_fn(|_| {
        servers.rotate_left(1);
        let hawser = proxy(driver, &servers, "--probe http --workers 2 --balance affinity").start();
        hawser.wait_until_ready(&servers);
        sole_backend(&hawser)
    });

    assert_eq!(choices, [choices[0]; 3]);
}

fn affinity_moves_only_new_connections(driver: Driver) {
    let mut servers = [Server::start(), Server::start(), Server::start()];
    let hawser = proxy(driver, &servers, "--probe http --balance affinity").start();
    hawser.wait_until_ready(&servers);
    let preferred = sole_backend(&hawser);

    server_at(&mut servers, preferred).kill();
    let mut displaced = Session::open(hawser.address());
    assert_eq!(sole_backend(&hawser), displaced.backend);

    server_at(&mut servers, preferred).listen();
    wait_until("new connections to return", 2 * WAIT_TIMEOUT, || {
        Session::open(hawser.address()).backend == preferred
    });
    displaced.assert_works();
}
