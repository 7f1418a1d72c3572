//! Clients of a [`Server`](crate::Server)'s echo service.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hawser_rig::WAIT_TIMEOUT;

use crate::Ending;

/// The first byte that a session's client sends. The server answers with its address on one line,
/// and then echoes what it receives.
pub(crate) const GREETING: u8 = 0xA2;

/// Asserts that the proxy resets a new client.
#[track_caller]
pub fn assert_new_client_is_reset(proxy: SocketAddr) {
    // The client sends nothing, because a plain close with unread data would also send RST.
    let outcome = TcpStream::connect(proxy).and_then(|mut stream| {
        stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
        stream.read(&mut [0])
    });
    assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
}

/// A long-lived connection to whichever server the proxy chose.
#[derive(Debug)]
pub struct Session {
    pub stream: TcpStream,
    pub backend: SocketAddr,
}

impl Session {
    #[track_caller]
    pub fn open(proxy: SocketAddr) -> Self {
        Self::try_open(proxy).expect("open a session")
    }

    pub fn try_open(proxy: SocketAddr) -> io::Result<Self> {
        Self::over(TcpStream::connect(proxy)?)
    }

    pub fn over(stream: TcpStream) -> io::Result<Self> {
        Self::over_with_timeout(stream, WAIT_TIMEOUT)
    }

    pub fn over_with_timeout(mut stream: TcpStream, timeout: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.write_all(&[GREETING])?;
        let mut line = String::new();
        BufReader::new(&stream).read_line(&mut line)?;
        let backend = line.trim_end().parse().map_err(|_| ErrorKind::UnexpectedEof)?;
        Ok(Self { stream, backend })
    }

    /// Sends a random message and checks its echo.
    pub fn request(&mut self) -> io::Result<()> {
        let message = fastrand::u64(..).to_be_bytes();
        self.stream.write_all(&message)?;
        let mut echo = [0; 8];
        self.stream.read_exact(&mut echo)?;
        assert_eq!(echo, message);
        Ok(())
    }

    #[track_caller]
    pub fn assert_works(&mut self) {
        if let Err(error) = self.request() {
            panic!("the session on {} broke: {error}", self.backend);
        }
    }

    /// Returns how the connection ended, or `None` if it is still open after `timeout`.
    pub fn ending_within(&mut self, timeout: Duration) -> Option<Ending> {
        self.stream.set_read_timeout(Some(timeout)).unwrap();
        let outcome = io::copy(&mut self.stream, &mut io::sink());
        self.stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        match outcome.map_err(|error| error.kind()) {
            Ok(_) => Some(Ending::Fin),
            Err(ErrorKind::ConnectionReset) => Some(Ending::Reset),
            Err(ErrorKind::WouldBlock) => None,
            Err(other) => panic!("the session on {} failed: {other}", self.backend),
        }
    }

    /// Makes a request every 20 ms on a background thread. A stall of up to two minutes is not an
    /// error.
    pub fn request_in_background(mut self) -> RequestLoop {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            self.stream.set_read_timeout(Some(Duration::from_secs(120)))?;
            while stopped.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout)
            {
                self.request()?;
            }
            self.request()?;
            self.stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
            Ok(self)
        });
        RequestLoop { stop, thread }
    }
}

pub struct RequestLoop {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<io::Result<Session>>,
}

impl RequestLoop {
    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Makes one last request. Returns the session, or the error that ended it.
    pub fn stop(self) -> io::Result<Session> {
        drop(self.stop);
        self.thread.join().unwrap()
    }
}
