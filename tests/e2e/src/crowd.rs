//! Many links that are all kept busy, in both directions, with every byte checked.

use std::net::SocketAddr;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::{Ending, Link};

const MESSAGE_BYTES_MAX: usize = 2 << 10;
/// Enough to be spliced.
const BURST_BYTES: usize = 256 << 10;
const BURSTS_ONE_IN: u8 = 100;
/// Leaves some of the cores to other tests.
const REST: Duration = Duration::from_millis(5);

pub struct Crowd {
    stop: Sender<()>,
    thread: JoinHandle<Vec<Link>>,
}

impl Crowd {
    pub fn open(proxy: SocketAddr, count: usize) -> Self {
        let links = (0..count).map(|_| Link::open(proxy)).collect();
        let (stop, stopped) = mpsc::channel();
        Self { stop, thread: thread::spawn(move || talk(links, &stopped)) }
    }

    /// Asserts that every stream arrived whole and ends in FIN. Returns the bytes passed.
    #[track_caller]
    pub fn finish(self) -> usize {
        drop(self.stop);
        let finish = |mut link: Link| {
            link.assert_works();
            link.client.half_close();
            assert_eq!(link.server.read_to_end(), Ending::Fin);
            link.server.half_close();
            assert_eq!(link.client.read_to_end(), Ending::Fin);
            assert_eq!(link.server.received.position(), link.client.sent.position());
            assert_eq!(link.client.received.position(), link.server.sent.position());
            link.client.sent.position() + link.server.sent.position()
        };
        self.thread.join().expect("a connection broke").into_iter().map(finish).sum()
    }
}

/// Each round reads what the last one sent, so there are always bytes on their way.
fn talk(mut links: Vec<Link>, stopped: &Receiver<()>) -> Vec<Link> {
    let size = || match fastrand::u8(..BURSTS_ONE_IN) {
        0 => BURST_BYTES,
        _ => fastrand::usize(1..=MESSAGE_BYTES_MAX),
    };
    while stopped.recv_timeout(REST) == Err(RecvTimeoutError::Timeout) {
        for link in &mut links {
            link.catch_up();
            link.client.send_what_fits(size());
            link.server.send_what_fits(size());
        }
    }
    links.iter_mut().for_each(Link::catch_up);
    links
}
