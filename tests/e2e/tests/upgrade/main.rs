//! `hawser upgrade`: what the successor inherits, and what happens when the new binary fails.

mod bounds;
mod commands;
mod connections;
mod edge_cases;
mod health_state;
mod rollback;
mod systemd;
mod version_and_settings;

use std::array;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use hawser_e2e::{Ending, Link, Server, Session, proxy};
use hawser_rig::{Driver, Upgradable};

const CONNECTING_THREADS: usize = 3;

fn start(driver: Driver, server: &Server, flags: &str) -> Upgradable {
    let flags = format!("--listen 127.0.0.1:0 --probe none {flags}");
    Upgradable::start(proxy(driver, [server], &flags), "workers = 2")
}

/// Runs `work` while new clients keep connecting, and asserts that each of them is served.
fn while_clients_connect(hawser: &Upgradable, work: impl FnOnce()) {
    let address = hawser.address();
    thread::scope(|scope| {
        // The clients stop when these senders are dropped, even if `work` panics.
        let mut stops = Vec::new();
        for _ in 0..CONNECTING_THREADS {
            let (stop, stopped) = mpsc::channel::<()>();
            stops.push(stop);
            scope.spawn(move || {
                loop {
                    Session::open(address).assert_works();
                    let pause = stopped.recv_timeout(Duration::from_millis(2));
                    if pause != Err(RecvTimeoutError::Timeout) {
                        break;
                    }
                }
            });
        }
        work();
    });
}

/// One connection in each of the states that are hard to hand over.
struct EdgeCaseLinks {
    idle: Link,
    stalled: Link,
    client_ended: Link,
    server_ended: Link,
    /// The server's FIN waits behind bytes that the client has not read.
    stalled_and_ended: Link,
}

impl EdgeCaseLinks {
    const COUNT: u64 = 5;

    fn open(hawser: &Upgradable) -> Self {
        let [idle, mut stalled, mut client_ended, mut server_ended, mut stalled_and_ended] =
            array::from_fn(|_| Link::open(hawser.address()));
        stalled.client.send_until_stalled();
        stalled.server.send_until_stalled();
        client_ended.client.half_close();
        assert_eq!(client_ended.server.read_to_end(), Ending::Fin);
        server_ended.server.half_close();
        assert_eq!(server_ended.client.read_to_end(), Ending::Fin);
        stalled_and_ended.server.send_until_stalled();
        stalled_and_ended.server.half_close();
        Self { idle, stalled, client_ended, server_ended, stalled_and_ended }
    }

    /// Finishes the traffic on every connection, and asserts that no byte was lost.
    fn assert_intact(mut self) {
        self.idle.assert_works();
        self.stalled.catch_up();
        self.stalled.assert_works();
        assert_eq!(self.stalled_and_ended.client.read_to_end(), Ending::Fin);
        for (mut open, mut ended) in [
            (self.client_ended.server, self.client_ended.client),
            (self.server_ended.client, self.server_ended.server),
            (self.stalled_and_ended.client, self.stalled_and_ended.server),
        ] {
            assert_eq!(open.received.position(), ended.sent.position());
            open.transfer(&mut ended, 1 << 20);
            open.half_close();
            assert_eq!(ended.read_to_end(), Ending::Fin);
            assert_eq!(ended.received.position(), open.sent.position());
        }
    }
}
