//! Thousands of HTTP servers on loopback, served by one thread. They answer nothing but probes.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use slab::Slab;

const PASS: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";
const FAIL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\n\r\n";
const STOP_CHECK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// Dropping this stops the thread.
pub(super) struct Servers {
    pub(super) addresses: Vec<SocketAddr>,
    is_failing: Arc<AtomicBool>,
}

enum Socket {
    Listener(TcpListener),
    Stream(TcpStream),
}

impl Servers {
    pub(super) fn start(count: usize) -> io::Result<Self> {
        let poller = epoll::create(CreateFlags::CLOEXEC)?;
        let mut sockets = Slab::new();
        let mut addresses = Vec::new();
        for _ in 0..count {
            let listener = TcpListener::bind("127.0.0.1:0")?;
            addresses.push(listener.local_addr()?);
            epoll::add(&poller, &listener, next_key(&sockets), EventFlags::IN)?;
            sockets.insert(Socket::Listener(listener));
        }
        let is_failing = Arc::new(AtomicBool::new(false));
        let flag = Arc::downgrade(&is_failing);
        thread::spawn(move || {
            if let Err(error) = serve(&poller, sockets, &flag) {
                eprintln!("the servers have stopped: {error}");
            }
        });
        Ok(Self { addresses, is_failing })
    }

    pub(super) fn set_failing(&self, is_failing: bool) {
        self.is_failing.store(is_failing, Relaxed);
    }
}

fn next_key(sockets: &Slab<Socket>) -> EventData {
    EventData::new_u64(sockets.vacant_key() as u64)
}

fn serve(poller: &OwnedFd, mut sockets: Slab<Socket>, flag: &Weak<AtomicBool>) -> io::Result<()> {
    let mut events = Vec::with_capacity(256);
    let mut request = [0; 2048];
    while let Some(is_failing) = flag.upgrade() {
        epoll::wait(poller, spare_capacity(&mut events), Some(&STOP_CHECK_INTERVAL))?;
        let response = if is_failing.load(Relaxed) { FAIL } else { PASS };
        for event in events.drain(..) {
            let key = event.data.u64() as usize;
            match &mut sockets[key] {
                Socket::Listener(listener) => {
                    let (stream, _) = listener.accept()?;
                    epoll::add(poller, &stream, next_key(&sockets), EventFlags::IN)?;
                    sockets.insert(Socket::Stream(stream));
                }
                // A probe's request is written at once, so it arrives in one read.
                Socket::Stream(stream) => {
                    let has_request = stream.read(&mut request).is_ok_and(|length| length > 0);
                    if !has_request || stream.write_all(response).is_err() {
                        sockets.remove(key);
                    }
                }
            }
        }
    }
    Ok(())
}
