//! Bounds how fast a backend is read, whatever protocol runs on top.
//!
//! One thread probes every backend. A protocol's parser skips empty or unknown frames without
//! yielding, so a server that sends them without end would otherwise occupy that thread.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep_until};

const PERIOD: Duration = Duration::from_secs(1);
const BYTES_PER_PERIOD: usize = 1 << 20;
/// After this many bytes the reader pauses, so that the probes of other backends can run.
const BYTES_PER_TURN: usize = 16 * 1024;
const PAUSE: Duration = Duration::from_millis(1);

pub(super) struct RateLimited {
    stream: TcpStream,
    period_ends_at: Instant,
    bytes_in_period: usize,
    bytes_in_turn: usize,
    pause: Option<Pin<Box<Sleep>>>,
}

impl RateLimited {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            period_ends_at: Instant::now(),
            bytes_in_period: 0,
            bytes_in_turn: 0,
            pause: None,
        }
    }

    fn count(&mut self, bytes: usize) {
        let now = Instant::now();
        if now >= self.period_ends_at {
            self.period_ends_at = now + PERIOD;
            self.bytes_in_period = 0;
        }
        self.bytes_in_period += bytes;
        self.bytes_in_turn += bytes;
        if self.bytes_in_period >= BYTES_PER_PERIOD {
            self.pause_until(self.period_ends_at);
        } else if self.bytes_in_turn >= BYTES_PER_TURN {
            self.pause_until(now + PAUSE);
        }
    }

    fn pause_until(&mut self, deadline: Instant) {
        self.pause = Some(Box::pin(sleep_until(deadline)));
        self.bytes_in_turn = 0;
    }
}

impl AsyncRead for RateLimited {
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

impl AsyncWrite for RateLimited {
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
