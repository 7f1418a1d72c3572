//! Plays one end's part: sends and checks at the same time.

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

use super::Pattern;
use super::plan::{Length, Part, size};

/// No stall in a plan comes near this, so an end that waits longer was forgotten by the proxy.
const STUCK: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Report {
    pub(super) sent: usize,
    pub(super) half_closed: bool,
    pub(super) received: usize,
    /// The kernel tells of a RST once, to a read or to a write; after that, reads return 0.
    /// One that follows a FIN is told as `EPIPE` and does not count here.
    pub(super) was_reset: bool,
}

pub(super) async fn play(
    stream: std::net::TcpStream,
    part: Part,
    peer_seed: u64,
    finish: &AtomicBool,
) -> Result<Report> {
    stream.set_nonblocking(true)?;
    let mut stream = TcpStream::from_std(stream)?;
    let player = Player { part, finish, report: Cell::default(), peer_ended: Notify::new() };
    let (reader, writer) = stream.split();
    let (reading, writing) = (player.read(reader, peer_seed), player.write(writer));
    if part.resets {
        tokio::select! {
            Err(error) = reading => return Err(error),
            written = writing => written?,
        }
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
    } else {
        tokio::try_join!(reading, writing)?;
    }
    Ok(player.report.get())
}

struct Player<'a> {
    part: Part,
    finish: &'a AtomicBool,
    report: Cell<Report>,
    peer_ended: Notify,
}

impl Player<'_> {
    async fn read(&self, mut reader: ReadHalf<'_>, peer_seed: u64) -> Result<()> {
        let mut rng = Rng::with_seed(!self.part.seed);
        let mut expected = Pattern::new(peer_seed);
        let mut buffer = vec![0; 1 << 19];
        loop {
            stall_sometimes(&mut rng).await;
            let room = if rng.bool() { buffer.len() } else { size(&mut rng, 19) };
            let read = timeout(STUCK, reader.read(&mut buffer[..room])).await;
            match read.with_context(|| format!("stuck reading: {:?}", self.report.get()))? {
                Ok(0) => break,
                Ok(read) => expected.check(&buffer[..read])?,
                Err(error) => break self.note_cut(error)?,
            }
            self.report.update(|report| Report { received: expected.position(), ..report });
        }
        self.peer_ended.notify_one();
        Ok(())
    }

    async fn write(&self, mut writer: WriteHalf<'_>) -> Result<()> {
        let mut rng = Rng::with_seed(self.part.seed);
        let mut pattern = Pattern::new(self.part.seed);
        if self.part.waits_for_fin {
            self.peer_ended.notified().await;
        }
        while let left @ 1.. = self.left_after(pattern.position()) {
            stall_sometimes(&mut rng).await;
            if self.part.length == Length::Open {
                // Leaves the cores to the proxy's probes.
                sleep(Duration::from_millis(10)).await;
            }
            let bytes = pattern.peek(left.min(size(&mut rng, self.part.write_bits)));
            let written = timeout(STUCK, writer.write(bytes)).await;
            match written.with_context(|| format!("stuck writing: {:?}", self.report.get()))? {
                Ok(written) => pattern.advance(written),
                Err(error) => return self.note_cut(error),
            }
            self.report.update(|report| Report { sent: pattern.position(), ..report });
        }
        stall_sometimes(&mut rng).await;
        if !self.part.resets && writer.shutdown().await.is_ok() {
            self.report.update(|report| Report { half_closed: true, ..report });
        }
        Ok(())
    }

    fn left_after(&self, sent: usize) -> usize {
        match self.part.length {
            Length::Bytes(length) => length - sent,
            Length::Open if self.finish.load(Ordering::Relaxed) => 0,
            Length::Open => usize::MAX,
        }
    }

    fn note_cut(&self, error: io::Error) -> Result<()> {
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
