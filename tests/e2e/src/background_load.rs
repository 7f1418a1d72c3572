//! Background load: many connections with traffic in both directions, and every byte checked.

use std::net::SocketAddr;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::{Ending, Link};

const MESSAGE_BYTES_MAX: usize = 2 << 10;
/// A burst is large enough that the proxy splices it.
const BURST_BYTES: usize = 256 << 10;
const BURSTS_ONE_IN: u8 = 100;
/// The pause between rounds leaves CPU time for other tests.
const PAUSE: Duration = Duration::from_millis(5);

pub struct BackgroundLoad {
    stop: Sender<()>,
    thread: JoinHandle<Vec<Link>>,
}

impl BackgroundLoad {
    pub fn open(proxy: SocketAddr, count: usize) -> Self {
        let links = (0..count).map(|_| Link::open(proxy)).collect();
        let (stop, stopped) = mpsc::channel();
        Self { stop, thread: thread::spawn(move || exchange_traffic(links, &stopped)) }
    }

    /// Stops the traffic and asserts that every stream arrived complete and ends with a FIN.
    /// Returns the number of bytes relayed.
    #[track_caller]
    pub fn finish(self) -> usize {
        drop(self.stop);
        let links = self.thread.join().expect("a connection broke");
        let mut bytes = 0;
        for mut link in links {
            link.assert_works();
            link.client.half_close();
            assert_eq!(link.server.read_to_end(), Ending::Fin);
            link.server.half_close();
            assert_eq!(link.client.read_to_end(), Ending::Fin);
            assert_eq!(link.server.received.position(), link.client.sent.position());
            assert_eq!(link.client.received.position(), link.server.sent.position());
            bytes += link.client.sent.position() + link.server.sent.position();
        }
        bytes
    }
}

/// Each round reads what the previous round sent, so some bytes are always in flight.
fn exchange_traffic(mut links: Vec<Link>, stopped: &Receiver<()>) -> Vec<Link> {
    let size = || match fastrand::u8(..BURSTS_ONE_IN) {
        0 => BURST_BYTES,
        _ => fastrand::usize(1..=MESSAGE_BYTES_MAX),
    };
    while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
        for link in &mut links {
            link.catch_up();
            link.client.send_what_fits(size());
            link.server.send_what_fits(size());
        }
    }
    for link in &mut links {
        link.catch_up();
    }
    links
}
