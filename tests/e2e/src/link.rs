//! A connection through the proxy, of which the test controls both the client's end and the
//! server's end.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hawser_rig::WAIT_TIMEOUT;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{Domain, SockRef, Socket, Type};

use crate::Ending;
use crate::pattern::Pattern;

/// The first byte that a link's client sends. The link's number follows it.
pub(crate) const GREETING: u8 = 0xA1;

static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
static PENDING_LINKS: Mutex<BTreeMap<u64, mpsc::Sender<TcpStream>>> = Mutex::new(BTreeMap::new());

/// Gives the server's end of a link to the test that opened it.
pub(crate) fn hand_over(number: u64, stream: TcpStream) {
    if let Some(opener) = PENDING_LINKS.lock().unwrap().remove(&number) {
        let _ = opener.send(stream);
    }
}

pub struct Link {
    pub client: End,
    pub server: End,
    /// The [`Server`](crate::Server) that the proxy chose.
    pub backend: SocketAddr,
}

impl Link {
    #[track_caller]
    pub fn open(proxy: SocketAddr) -> Self {
        Self::try_open(proxy).unwrap()
    }

    pub fn try_open(proxy: SocketAddr) -> Result<Self> {
        Self::over(TcpStream::connect(proxy)?)
    }

    /// Opens a link with small socket buffers in the direction of the client. The kernel sizes the
    /// proxy's send buffer from the segment size, which on loopback would let each link buffer
    /// megabytes.
    pub fn open_narrow(proxy: SocketAddr) -> Self {
        let socket = Socket::new(Domain::for_address(proxy), Type::STREAM, None).unwrap();
        socket.set_tcp_mss(1200).unwrap();
        socket.set_recv_buffer_size(16 << 10).unwrap();
        socket.connect(&proxy.into()).unwrap();
        let link = Self::over(socket.into()).unwrap();
        SockRef::from(&link.server.stream).set_send_buffer_size(64 << 10).unwrap();
        link
    }

    fn over(mut client: TcpStream) -> Result<Self> {
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        let (sender, handed_over) = mpsc::channel();
        PENDING_LINKS.lock().unwrap().insert(number, sender);
        client.write_all(&[&[GREETING][..], &number.to_be_bytes()].concat())?;
        let deadline = Instant::now() + WAIT_TIMEOUT;
        while Instant::now() < deadline {
            if let Ok(server) = handed_over.recv_timeout(Duration::from_millis(20)) {
                let backend = server.local_addr()?;
                let client = End::new(client);
                return Ok(Self { server: client.peer(server), client, backend });
            }
            if let Some(error) = client.take_error()? {
                return Err(error).context("the connection ended before it reached a server");
            }
        }
        bail!("the connection reached no server in {WAIT_TIMEOUT:?}")
    }

    /// Reads, at both ends, all that has been sent.
    #[track_caller]
    pub fn catch_up(&mut self) {
        self.server.receive(self.client.sent.position() - self.server.received.position());
        self.client.receive(self.server.sent.position() - self.client.received.position());
    }

    /// Passes a small message each way.
    #[track_caller]
    pub fn assert_works(&mut self) {
        self.client.send(100);
        self.server.receive(100);
        self.server.send(100);
        self.client.receive(100);
    }

    #[track_caller]
    pub fn assert_reset_at_both_ends(&mut self) {
        assert_eq!(self.client.read_to_end(), Ending::Reset, "at the client");
        assert_eq!(self.server.read_to_end(), Ending::Reset, "at the server");
    }
}

/// One end of a connection. It sends a pattern of its own and checks every byte of its peer's.
pub struct End {
    pub stream: TcpStream,
    pub sent: Pattern,
    pub received: Pattern,
}

impl End {
    pub fn new(stream: TcpStream) -> Self {
        Self::with(stream, Pattern::new(fastrand::u64(..)), Pattern::new(fastrand::u64(..)))
    }

    /// Wraps `stream` as the opposite end of this connection, with both patterns at their start.
    pub fn peer(&self, stream: TcpStream) -> Self {
        Self::with(stream, self.received.rewound(), self.sent.rewound())
    }

    fn with(stream: TcpStream, sent: Pattern, received: Pattern) -> Self {
        stream.set_nonblocking(false).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(WAIT_TIMEOUT)).unwrap();
        Self { stream, sent, received }
    }

    #[track_caller]
    pub fn send(&mut self, bytes: usize) {
        let goal = self.sent.position() + bytes;
        while self.sent.position() < goal {
            self.write(goal - self.sent.position()).expect("send");
        }
    }

    /// Sends up to `limit` bytes without waiting, and returns how many that was.
    pub fn send_what_fits(&mut self, limit: usize) -> usize {
        let before = self.sent.position();
        let goal = before + limit;
        self.stream.set_nonblocking(true).unwrap();
        while self.sent.position() < goal {
            if let Err(error) = self.write(goal - self.sent.position()) {
                assert_eq!(error.kind(), ErrorKind::WouldBlock);
                break;
            }
        }
        self.stream.set_nonblocking(false).unwrap();
        self.sent.position() - before
    }

    /// Sends until every buffer between here and the peer is full. The peer must not be reading.
    pub fn send_until_stalled(&mut self) {
        while self.send_what_fits(64 << 20) > 0 {
            assert!(self.sent.position() < 256 << 20, "the proxy applies no back-pressure");
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    fn write(&mut self, limit: usize) -> io::Result<()> {
        let written = self.stream.write(self.sent.peek(limit))?;
        self.sent.advance(written);
        Ok(())
    }

    #[track_caller]
    pub fn receive(&mut self, bytes: usize) {
        let goal = self.received.position() + bytes;
        let mut buffer = vec![0; bytes.min(256 << 10)];
        while self.received.position() < goal {
            let room = buffer.len().min(goal - self.received.position());
            let read = self.stream.read(&mut buffer[..room]).expect("receive");
            assert!(read > 0, "the stream ended at byte {} of {goal}", self.received.position());
            self.received.check(&buffer[..read]).unwrap();
        }
    }

    #[track_caller]
    pub fn read_to_end(&mut self) -> Ending {
        let mut buffer = vec![0; 256 << 10];
        loop {
            match self.stream.read(&mut buffer) {
                Ok(0) => return Ending::Fin,
                Ok(read) => self.received.check(&buffer[..read]).unwrap(),
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return Ending::Reset,
                Err(error) => panic!("the stream did not end: {error}"),
            }
        }
    }

    /// Waits for a RST without reading, so it also sees one behind unread data or a FIN.
    pub fn is_reset_within(&self, timeout: Duration) -> bool {
        // `poll` reports errors whatever the flags are. With no flags, arriving data does not end
        // the wait.
        let mut watched = [PollFd::new(&self.stream, PollFlags::empty())];
        poll(&mut watched, Some(&Timespec::try_from(timeout).unwrap())).unwrap();
        watched[0].revents().contains(PollFlags::ERR)
    }

    /// Sends `bytes` to `peer`, which reads them meanwhile.
    pub fn transfer(&mut self, peer: &mut Self, bytes: usize) {
        std::thread::scope(|scope| {
            scope.spawn(|| self.send(bytes));
            peer.receive(bytes);
        });
    }

    pub fn half_close(&self) {
        self.stream.shutdown(Shutdown::Write).unwrap();
    }

    pub fn reset(self) {
        SockRef::from(&self.stream).set_linger(Some(Duration::ZERO)).unwrap();
    }
}
