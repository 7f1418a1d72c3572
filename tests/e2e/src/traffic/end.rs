//! Runs one end of a connection, which sends its own data and checks its peer's at the same time.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::plan::{EndPlan, Length, size};
use crate::pattern::Pattern;

/// Planned stalls are far shorter than this, so a longer wait means that the proxy has stopped
/// relaying.
const STUCK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Report {
    pub(super) sent: usize,
    pub(super) half_closed: bool,
    pub(super) received: usize,
    /// Whether this end saw `ECONNRESET`. The kernel reports a RST only once, to a read or a write,
    /// and later reads return 0. A RST that follows a FIN is reported as `EPIPE` and does not count
    /// here.
    pub(super) was_reset: bool,
}

pub(super) async fn play(
    stream: std::net::TcpStream,
    plan: EndPlan,
    peer_seed: u64,
    finish: &AtomicBool,
) -> Result<Report> {
    stream.set_nonblocking(true)?;
    let mut stream = TcpStream::from_std(stream)?;
    let runner = Runner { plan, finish, report: Cell::default(), peer_ended: Notify::new() };
    let (reader, writer) = stream.split();
    let reading = runner.read(reader, peer_seed);
    let writing = runner.write(writer);
    if plan.resets {
        tokio::select! {
            Err(error) = reading => return Err(error),
            written = writing => written?,
        }
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
    } else {
        tokio::try_join!(reading, writing)?;
    }
    Ok(runner.report.get())
}

struct Runner<'a> {
    plan: EndPlan,
    finish: &'a AtomicBool,
    report: Cell<Report>,
    peer_ended: Notify,
}

impl Runner<'_> {
    async fn read(&self, mut reader: ReadHalf<'_>, peer_seed: u64) -> Result<()> {
        let mut rng = Rng::with_seed(!self.plan.seed);
        let mut expected = Pattern::new(peer_seed);
        let mut buffer = vec![0; 1 << 19];
        loop {
            stall_sometimes(&mut rng).await;
            let room = if rng.bool() { buffer.len() } else { size(&mut rng, 19) };
            let read = timeout(STUCK_TIMEOUT, reader.read(&mut buffer[..room])).await;
            match read.with_context(|| format!("stuck reading: {:?}", self.report.get()))? {
                Ok(0) => break,
                Ok(read) => expected.check(&buffer[..read])?,
                Err(error) => {
                    self.record_error(error)?;
                    break;
                }
            }
            self.report.update(|report| Report { received: expected.position(), ..report });
        }
        self.peer_ended.notify_one();
        Ok(())
    }

    async fn write(&self, mut writer: WriteHalf<'_>) -> Result<()> {
        let mut rng = Rng::with_seed(self.plan.seed);
        let mut pattern = Pattern::new(self.plan.seed);
        if self.plan.waits_for_fin {
            self.peer_ended.notified().await;
        }
        loop {
            let left = self.left_after(pattern.position());
            if left == 0 {
                break;
            }
            stall_sometimes(&mut rng).await;
            if self.plan.length == Length::Open {
                // The pause leaves CPU time for the other connections.
                sleep(Duration::from_millis(10)).await;
            }
            let bytes = pattern.peek(left.min(size(&mut rng, self.plan.write_bits)));
            let written = timeout(STUCK_TIMEOUT, writer.write(bytes)).await;
            match written.with_context(|| format!("stuck writing: {:?}", self.report.get()))? {
                Ok(written) => pattern.advance(written),
                Err(error) => return self.record_error(error),
            }
            self.report.update(|report| Report { sent: pattern.position(), ..report });
        }
        stall_sometimes(&mut rng).await;
        if !self.plan.resets && writer.shutdown().await.is_ok() {
            self.report.update(|report| Report { half_closed: true, ..report });
        }
        Ok(())
    }

    fn left_after(&self, sent: usize) -> usize {
        match self.plan.length {
            Length::Bytes(length) => length - sent,
            Length::Open if self.finish.load(Ordering::Relaxed) => 0,
            Length::Open => usize::MAX,
        }
    }

    fn record_error(&self, error: io::Error) -> Result<()> {
        match error.kind() {
            ErrorKind::ConnectionReset => {
                self.report.update(|report| Report { was_reset: true, ..report });
            }
            ErrorKind::BrokenPipe => {}
            _ => return Err(error.into()),
        }
        Ok(())
    }
}

async fn stall_sometimes(rng: &mut Rng) {
    if rng.u8(..40) == 0 {
        sleep(Duration::from_millis(size(rng, 8) as u64)).await;
    } else {
        tokio::task::yield_now().await;
    }
}
