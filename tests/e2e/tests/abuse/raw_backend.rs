//! A backend on loopback that answers with whatever bytes a test gives it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use socket2::SockRef;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

pub(crate) type Script = fn(&mut Peer) -> io::Result<()>;

/// Stops when dropped.
pub(crate) struct Rogue {
    pub(crate) address: SocketAddr,
    tally: Arc<Tally>,
}

#[derive(Default)]
struct Tally {
    opened: AtomicUsize,
    ended: AtomicUsize,
    sent: AtomicUsize,
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub(crate) struct Peer {
    stream: Box<dyn Stream>,
    tally: Weak<Tally>,
}

impl Rogue {
    pub(crate) fn start(
        tls: Option<ServerConfig>,
        script: impl Fn(&mut Peer) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // What has been sent is then close to what has been read.
        SockRef::from(&listener).set_send_buffer_size(64 * 1024).unwrap();
        let rogue = Self { address: listener.local_addr().unwrap(), tally: Arc::default() };
        let (tally, tls, script) =
            (Arc::downgrade(&rogue.tally), tls.map(Arc::new), Arc::new(script));
        thread::spawn(move || {
            while let (Ok((tcp, _)), Some(alive)) = (listener.accept(), tally.upgrade()) {
                alive.opened.fetch_add(1, Relaxed);
                let (tally, tls, script) = (tally.clone(), tls.clone(), Arc::clone(&script));
                thread::spawn(move || {
                    let stream: Box<dyn Stream> = match tls {
                        Some(tls) => {
                            Box::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), tcp))
                        }
                        None => Box::new(tcp),
                    };
                    let mut peer = Peer { stream, tally };
                    // Only hawser ends a connection.
                    let _ = script(&mut peer)
                        .and_then(|()| io::copy(&mut peer.stream, &mut io::sink()));
                    peer.tally.upgrade().map(|tally| tally.ended.fetch_add(1, Relaxed));
                });
            }
        });
        rogue
    }

    pub(crate) fn opened(&self) -> usize {
        self.tally.opened.load(Relaxed)
    }

    pub(crate) fn ended(&self) -> usize {
        self.tally.ended.load(Relaxed)
    }

    pub(crate) fn sent(&self) -> usize {
        self.tally.sent.load(Relaxed)
    }
}

impl Drop for Rogue {
    fn drop(&mut self) {
        self.tally = Arc::default();
        let _wakes_the_listener = TcpStream::connect(self.address);
    }
}

impl Peer {
    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.write_all(bytes.as_ref())?;
        self.stream.flush()?;
        let tally = self.tally.upgrade().ok_or(ErrorKind::Interrupted)?;
        tally.sent.fetch_add(bytes.as_ref().len(), Relaxed);
        Ok(())
    }

    /// Until hawser hangs up or the rogue is dropped.
    pub(crate) fn flood(&mut self, part: impl AsRef<[u8]>) -> io::Result<()> {
        let parts = part.as_ref().repeat((16 * 1024_usize).div_ceil(part.as_ref().len()));
        loop {
            self.send(&parts)?;
        }
    }

    /// A byte a second, and then spaces.
    pub(crate) fn drip(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        bytes.as_ref().iter().chain(std::iter::repeat(&b' ')).try_for_each(|&byte| {
            thread::sleep(Duration::from_secs(1));
            self.send([byte])
        })
    }

    /// The head of an HTTP/1 request, or the first half of HTTP/2's preface.
    pub(crate) fn request(&mut self) -> io::Result<String> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.extend(self.take(1)?);
        }
        Ok(String::from_utf8_lossy(&head).into_owned())
    }

    pub(crate) fn answer(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<&mut Self> {
        self.request()?;
        self.send(bytes).map(|()| self)
    }

    pub(crate) fn websocket(&mut self) -> io::Result<&mut Self> {
        let request = self.request()?;
        let key = request.lines().find_map(|line| line.strip_prefix("sec-websocket-key: "));
        let accept = derive_accept_key(key.unwrap().as_bytes());
        self.send(format!(
            "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: {accept}\r\n\r\n"
        ))?;
        Ok(self)
    }

    /// Returns when the first request has begun, on stream 1.
    pub(crate) fn http2(&mut self) -> io::Result<&mut Self> {
        self.take(24)?;
        self.send(frame(SETTINGS, 0, 0, &[]))?;
        loop {
            let head = self.take(9)?;
            self.take(u16::from_be_bytes([head[1], head[2]]).into())?;
            if head[3] == HEADERS {
                return Ok(self);
            }
        }
    }

    /// Begins a reply with status 200.
    pub(crate) fn grpc(&mut self) -> io::Result<&mut Self> {
        self.http2()?.send(frame(HEADERS, END_HEADERS, 1, &[0x88])).map(|()| self)
    }

    fn take(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.stream.read_exact(&mut bytes).map(|()| bytes)
    }
}

pub(crate) const DATA: u8 = 0;
pub(crate) const HEADERS: u8 = 1;
pub(crate) const SETTINGS: u8 = 4;
pub(crate) const PING: u8 = 6;
pub(crate) const CONTINUATION: u8 = 9;
pub(crate) const END_STREAM: u8 = 1;
pub(crate) const END_HEADERS: u8 = 4;

/// Of HTTP/2.
pub(crate) fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
