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

/// A backend that runs a script on each connection. It stops when dropped.
pub(crate) struct RawBackend {
    pub(crate) address: SocketAddr,
    counters: Arc<Counters>,
}

#[derive(Default)]
struct Counters {
    opened: AtomicUsize,
    ended: AtomicUsize,
    sent: AtomicUsize,
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub(crate) struct Peer {
    stream: Box<dyn Stream>,
    counters: Weak<Counters>,
}

impl RawBackend {
    pub(crate) fn start(
        tls: Option<ServerConfig>,
        script: impl Fn(&mut Peer) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // With a small send buffer, the count of bytes sent stays close to what hawser has read.
        SockRef::from(&listener).set_send_buffer_size(64 * 1024).unwrap();
        let backend = Self { address: listener.local_addr().unwrap(), counters: Arc::default() };
        let counters = Arc::downgrade(&backend.counters);
        let tls = tls.map(Arc::new);
        let script = Arc::new(script);
        thread::spawn(move || {
            while let Ok((tcp, _)) = listener.accept() {
                let Some(alive) = counters.upgrade() else { break };
                alive.opened.fetch_add(1, Relaxed);
                let counters = counters.clone();
                let tls = tls.clone();
                let script = Arc::clone(&script);
                thread::spawn(move || Peer::new(tcp, tls, counters).run(&*script));
            }
        });
        backend
    }

    pub(crate) fn opened(&self) -> usize {
        self.counters.opened.load(Relaxed)
    }

    pub(crate) fn ended(&self) -> usize {
        self.counters.ended.load(Relaxed)
    }

    pub(crate) fn sent(&self) -> usize {
        self.counters.sent.load(Relaxed)
    }
}

impl Drop for RawBackend {
    fn drop(&mut self) {
        // The accepting thread ends when a connection wakes it and its counters are gone.
        self.counters = Arc::default();
        let _ = TcpStream::connect(self.address);
    }
}

impl Peer {
    fn new(tcp: TcpStream, tls: Option<Arc<ServerConfig>>, counters: Weak<Counters>) -> Self {
        let stream: Box<dyn Stream> = match tls {
            Some(tls) => Box::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), tcp)),
            None => Box::new(tcp),
        };
        Self { stream, counters }
    }

    fn run(mut self, script: impl Fn(&mut Self) -> io::Result<()>) {
        if script(&mut self).is_ok() {
            // The connection stays open until hawser closes it.
            let _ = io::copy(&mut self.stream, &mut io::sink());
        }
        if let Some(counters) = self.counters.upgrade() {
            counters.ended.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.write_all(bytes.as_ref())?;
        self.stream.flush()?;
        let counters = self.counters.upgrade().ok_or(ErrorKind::Interrupted)?;
        counters.sent.fetch_add(bytes.as_ref().len(), Relaxed);
        Ok(())
    }

    /// Sends `part` repeatedly, until hawser closes the connection or the backend is dropped.
    pub(crate) fn flood(&mut self, part: impl AsRef<[u8]>) -> io::Result<()> {
        let parts = part.as_ref().repeat((16 * 1024_usize).div_ceil(part.as_ref().len()));
        loop {
            self.send(&parts)?;
        }
    }

    /// Sends one byte a second: first `bytes`, and then spaces without end.
    pub(crate) fn drip(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        for &byte in bytes.as_ref().iter().chain(std::iter::repeat(&b' ')) {
            thread::sleep(Duration::from_secs(1));
            self.send([byte])?;
        }
        Ok(())
    }

    /// Reads the head of an HTTP/1 request, or the first half of the HTTP/2 preface.
    pub(crate) fn request(&mut self) -> io::Result<String> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.extend(self.take(1)?);
        }
        Ok(String::from_utf8_lossy(&head).into_owned())
    }

    pub(crate) fn answer(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<&mut Self> {
        self.request()?;
        self.send(bytes)?;
        Ok(self)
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

    /// Exchanges the HTTP/2 preface, and returns when the first request has begun on stream 1.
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
        self.http2()?.send(frame(HEADERS, END_HEADERS, 1, &[0x88]))?;
        Ok(self)
    }

    fn take(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.stream.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

pub(crate) const DATA: u8 = 0;
pub(crate) const HEADERS: u8 = 1;
pub(crate) const SETTINGS: u8 = 4;
pub(crate) const PING: u8 = 6;
pub(crate) const CONTINUATION: u8 = 9;
pub(crate) const END_STREAM: u8 = 1;
pub(crate) const END_HEADERS: u8 = 4;

/// Encodes an HTTP/2 frame.
pub(crate) fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
