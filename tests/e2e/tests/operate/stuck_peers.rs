//! Control clients, log readers and backends that stall or send garbage.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use hawser_e2e::{Ending, HawserExt, Server, Session, server_at};
use hawser_rig::{Driver, Process, WAIT_TIMEOUT, wait_until};

use crate::common::metrics::{http_get, metrics_address};
use crate::common::work_dir::{WorkDir, service};

#[test]
fn idle_slow_and_garbled_clients_hold_up_nothing() {
    let dir = WorkDir::new();
    let mut servers = [Server::start(), Server::start()];
    let file = format!("metrics = \"127.0.0.1:0\"\n{}", service("api", &servers));
    let hawser = dir.start(Driver::Uring, &file);
    hawser.wait_until_ready(&servers);
    let request_loop = Session::open(hawser.address()).request_in_background();

    let garbage: Vec<u8> = (0..=255).cycle().take(30_000).collect();
    let openings: [&[u8]; 5] = [b"", b"{\"command\":", b"GET /metr", &garbage, &[b'['; 30_000]];
    let mut clients = Vec::new();
    for opening in openings.iter().cycle().take(100) {
        let mut control = UnixStream::connect(dir.path("control")).unwrap();
        let mut web = TcpStream::connect(metrics_address(&hawser)).unwrap();
        // hawser may already have closed the connection.
        let _ = control.write_all(opening);
        let _ = web.write_all(opening);
        clients.push((control, web));
    }
    assert_eq!(dir.status()["connections"], 1);
    assert_eq!(http_get(&hawser, "/metrics").0, 200);
    let mut session = request_loop.stop().expect("the relay goes on");
    server_at(&mut servers, session.backend).freeze();
    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset), "so does the judge");

    for (mut control, mut web) in clients {
        control.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        web.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        for end in [control.read_to_end(&mut Vec::new()), web.read_to_end(&mut Vec::new())] {
            assert!(
                !end.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock),
                "still held"
            );
        }
    }
}

#[test]
fn a_blocked_log_stops_neither_relay_nor_failover_nor_exit() {
    let dir = WorkDir::new();
    let mut servers = [Server::start(), Server::start()];
    let (_unread, mut log) = UnixStream::pair().unwrap();
    log.set_nonblocking(true).unwrap();
    while log.write(&[b'\n'; 1024]).is_ok() {}
    log.set_nonblocking(false).unwrap();
    dir.configure(&service("api", &servers));
    let mut command = dir.command("run --config hawser.toml --control control");
    command.stderr(OwnedFd::from(log));
    let hawser = Process::spawn(command);
    wait_until("hawser to answer", WAIT_TIMEOUT, || dir.control("status").code == Some(0));

    // Each reload logs a line, and together they overflow the log's queue.
    for _ in 0..1100 {
        let mut control = UnixStream::connect(dir.path("control")).unwrap();
        control.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        control.write_all(b"{\"command\":\"reload\"}\n").unwrap();
        assert!(io::read_to_string(control).unwrap().contains("unchanged"));
    }
    let port =
        dir.status()["services"][0]["ports"][0]["address"].as_str().unwrap().parse().unwrap();
    let mut session = Session::open(port);
    server_at(&mut servers, session.backend).freeze();
    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
    Session::open(port).assert_works();
    hawser.terminate();
    assert_eq!(hawser.wait_for_exit(WAIT_TIMEOUT).code(), Some(0));
}

/// Accepts connections and relays them to `server` until the returned sender is dropped.
/// Connections accepted by then keep working.
fn relay_until_dropped(listener: &TcpListener, server: SocketAddr) -> mpsc::Sender<()> {
    let listener = listener.try_clone().unwrap();
    listener.set_nonblocking(true).unwrap();
    let (accepting, stopped) = mpsc::channel();
    thread::spawn(move || {
        while stopped.recv_timeout(Duration::from_millis(2)) == Err(RecvTimeoutError::Timeout) {
            let Ok((near, _)) = listener.accept() else { continue };
            let far = TcpStream::connect(server).unwrap();
            for (from, to) in [(&near, &far), (&far, &near)] {
                let [mut from, mut to] = [from, to].map(|end| end.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    accepting
}

#[test]
fn a_backend_that_serves_old_connections_but_accepts_none_stops_being_ready() {
    let dir = WorkDir::new();
    let server = Server::start();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let backend = listener.local_addr().unwrap();
    let accepting = relay_until_dropped(&listener, server.address);
    let file = format!("listen = \"127.0.0.1:0\"\nbackend = \"{backend}\"\nprobe = \"http\"\n");
    let hawser = dir.start(Driver::Uring, &file);
    let mut old = Session::open(hawser.address());
    hawser.wait_for_state(backend, "ready", WAIT_TIMEOUT);
    drop(accepting);

    let mut clients = Vec::new();
    wait_until("the backend to stop being ready", 2 * WAIT_TIMEOUT, || {
        let mut client = TcpStream::connect(hawser.address()).unwrap();
        client.write_all(b"GET / HTTP/1.1\r\nHost: backend\r\n\r\n").unwrap();
        clients.push(client);
        thread::sleep(Duration::from_secs(1));
        hawser.state(backend) != "ready"
    });
    old.assert_works();
}
