//! After a peer closes a connection, its kernel eventually forgets it and answers a keepalive with
//! a RST.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;
use std::{fs, thread};

use hawser_e2e::on_both_drivers;
use hawser_rig::{Driver, Hawser, Host, Network, WAIT_TIMEOUT, run, wait_until};

use crate::common::work_dir::WorkDir;

/// Longer than hawser takes to notice the close.
const FORGOTTEN_AFTER_SECONDS: &str = "8";
/// Added to `FORGOTTEN_AFTER_SECONDS`, this is longer than hawser takes to turn keepalives on and
/// send the first one.
const FURTHER_STALL: Duration = Duration::from_secs(14);

on_both_drivers!(
    #[ignore = "needs root"]
    a_stalled_client_gets_all_that_a_forgotten_backend_sent,
    #[ignore = "needs root"]
    a_closed_client_of_a_silent_backend_is_let_go,
);

/// Starts hawser and connects through it. Returns hawser, the client's end and the backend's end.
fn connect(driver: Driver, host: &Host, dir: &WorkDir) -> (Hawser, TcpStream, TcpStream) {
    host.enter(|| {
        fs::write("/proc/sys/net/ipv4/tcp_fin_timeout", FORGOTTEN_AFTER_SECONDS).unwrap();
        let listener = TcpListener::bind("127.0.0.1:7001").unwrap();
        let flags = "--listen 127.0.0.1:7000 --backend 127.0.0.1:7001 --probe none";
        let hawser = dir.launch(Hawser::builder(driver).in_host(host).args(flags.split(' ')));
        let client = TcpStream::connect(hawser.address()).unwrap();
        client.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        (hawser, client, listener.accept().unwrap().0)
    })
}

fn a_stalled_client_gets_all_that_a_forgotten_backend_sent(driver: Driver) {
    let host = Network::new().host();
    let dir = WorkDir::new();
    let (_hawser, mut client, mut backend) = connect(driver, &host, &dir);
    let sent: Vec<u8> = (0..1_000_000).map(|_| fastrand::u8(..)).collect();
    backend.set_write_timeout(Some(WAIT_TIMEOUT)).unwrap();
    backend.write_all(&sent).unwrap();
    drop(backend);
    wait_until("the backend's kernel to forget", WAIT_TIMEOUT, || {
        run(host.command("ss").args(["-Htan", "sport = :7001"])).is_empty()
    });
    thread::sleep(FURTHER_STALL);
    let mut received = Vec::new();
    client.read_to_end(&mut received).expect("a clean end");
    assert!(received == sent, "{} bytes arrived", received.len());
}

fn a_closed_client_of_a_silent_backend_is_let_go(driver: Driver) {
    let host = Network::new().host();
    let dir = WorkDir::new();
    let (_hawser, client, _silent) = connect(driver, &host, &dir);
    assert_eq!(dir.status()["connections"], 1);
    drop(client);
    wait_until("the connection to be let go", 2 * WAIT_TIMEOUT, || {
        thread::sleep(Duration::from_millis(500));
        dir.status()["connections"] == 0
    });
}
