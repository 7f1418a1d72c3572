//! Faults from which hawser must fail over quickly.

use std::array;
use std::net::TcpStream;
use std::thread;

use hawser_e2e::{Session, on_both_drivers, server_at};
use hawser_rig::Driver;

use crate::cluster;

on_both_drivers!(a_hundred_connections_arriving_as_their_server_dies_all_succeed);

fn a_hundred_connections_arriving_as_their_server_dies_all_succeed(driver: Driver) {
    let (hawser, mut servers, _pki) = cluster(driver);
    let address = hawser.address();
    let dead = Session::open(address).backend;

    // While hawser is paused, it cannot learn that the server died before the connections are
    // queued.
    hawser.freeze();
    server_at(&mut servers, dead).kill();
    let clients: [_; 100] = array::from_fn(|_| TcpStream::connect(address).unwrap());
    let clients = clients.map(|client| thread::spawn(|| Session::over(client)));
    hawser.thaw();

    for client in clients {
        let mut session = client.join().unwrap().unwrap();
        assert_ne!(session.backend, dead);
        session.assert_works();
    }
}
