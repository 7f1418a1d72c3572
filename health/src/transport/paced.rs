//! Bounds how fast a backend is read, whatever protocol runs on top.
//!
//! One thread probes every backend. Parsers loop over frames that mean nothing without ever
//! returning, so a server that sends them without end would otherwise have that thread to itself.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep_until};

const PERIOD: Duration = Duration::from_secs(1);
const BYTES_PER_PERIOD: usize = 1 << 20;
/// After this much without a wait, the other backends have their turn.
const BYTES_PER_TURN: usize = 16 * 1024;
const PAUSE: Duration = Duration::from_millis(1);

pub(super) struct Paced {
    stream: TcpStream,
    period_ends_at: Instant,
    in_period: usize,
    in_turn: usize,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Paced {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { stream, period_ends_at: Instant::now(), in_period: 0, in_turn: 0, pause: None }
    }

    fn count(&mut self, bytes: usize) {
        let now = Instant::now();
        if now >= self.period_ends_at {
            (self.period_ends_at, self.in_period) = (now + PERIOD, 0);
        }
        self.in_period += bytes;
        self.in_turn += bytes;
        if self.in_turn >= BYTES_PER_TURN || self.in_period >= BYTES_PER_PERIOD {
            let is_spent = self.in_period >= BYTES_PER_PERIOD;
            let until = if is_spent { self.period_ends_at } else { now + PAUSE };
            (self.pause, self.in_turn) = (Some(Box::pin(sleep_until(until))), 0);
        }
    }
}

impl AsyncRead for Paced {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(pause) = &mut self.pause {
            ready!(pause.as_mut().poll(cx));
            self.pause = None;
        }
        let room = buffer.remaining().min(BYTES_PER_TURN);
        let mut part = ReadBuf::new(buffer.initialize_unfilled_to(room));
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut part))?;
        let bytes = part.filled().len();
        buffer.advance(bytes);
        self.count(bytes);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Paced {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
