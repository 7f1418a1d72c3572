//! The access log on standard output. It has a queue and a thread of its own, so however many
//! connections end, and however slowly the lines are read, nothing else is delayed or dropped.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use hawser_dataplane::{AccessLog, AccessQueue};
use hawser_net::text::{self, count};
use tracing::warn;

use super::access_line;
use super::format::LogFormat;

/// While this many lines wait to be written, further lines are dropped.
const WAITING_LINES_MAX: usize = 16_384;
/// How long the writer sleeps when it finds few lines. Only 300,000 connections a second would fill
/// the queue in this time.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A write of up to `PIPE_BUF` bytes is never mixed with another writer's, such as the other log's
/// or that of the other process in an upgrade.
const WRITE_BYTES_MAX: usize = 4096;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

static FORMAT: OnceLock<LogFormat> = OnceLock::new();
/// The queue and the thread exist only once a service has asked for an access log.
static QUEUE: OnceLock<Arc<AccessQueue>> = OnceLock::new();
static THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
static IS_STOPPING: AtomicBool = AtomicBool::new(false);

pub(super) fn set_format(format: LogFormat) {
    let _ = FORMAT.set(format);
}

/// Returns where the workers put a service's ended connections.
pub(crate) fn for_service(name: &str) -> AccessLog {
    AccessLog { service: name.into(), queue: Arc::clone(QUEUE.get_or_init(start)) }
}

/// Returns how many lines were dropped, because the queue was full or a write failed.
pub(crate) fn dropped_lines() -> u64 {
    QUEUE.get().map_or(0, |queue| queue.dropped())
}

/// Has the writer end once it has written the waiting lines. Returns its thread, if there is one.
pub(super) fn stop() -> Option<JoinHandle<()>> {
    IS_STOPPING.store(true, Ordering::Release);
    let thread = THREAD.lock().unwrap_or_else(PoisonError::into_inner).take()?;
    thread.thread().unpark();
    Some(thread)
}

fn start() -> Arc<AccessQueue> {
    let queue = Arc::new(AccessQueue::new(WAITING_LINES_MAX));
    let writer = Writer {
        queue: Arc::clone(&queue),
        format: FORMAT.get().copied().unwrap_or_default(),
        write_error: None,
        dropped_at_warning: 0,
        warned_at: None,
    };
    match thread::Builder::new().name("access-log".to_owned()).spawn(|| writer.run()) {
        Ok(thread) => *THREAD.lock().unwrap_or_else(PoisonError::into_inner) = Some(thread),
        Err(error) => {
            let reason = format!("its thread cannot start: {}", text::plain(&error));
            warn!(event = "access_log_dropped", reason, "there is no access log: {reason}");
        }
    }
    queue
}

struct Writer {
    queue: Arc<AccessQueue>,
    format: LogFormat,
    /// The last error since the last warning.
    write_error: Option<io::Error>,
    dropped_at_warning: u64,
    warned_at: Option<Instant>,
}

impl Writer {
    fn run(mut self) {
        loop {
            // This is read first, so that the last pass finds every line from before the stop.
            let is_stopping = IS_STOPPING.load(Ordering::Acquire);
            let lines = self.write_waiting_lines();
            self.warn_of_dropped_lines(Instant::now(), is_stopping);
            if is_stopping {
                return;
            }
            // A pass over a long queue takes a while, in which the queue may have filled again.
            if lines < WAITING_LINES_MAX / 16 {
                thread::park_timeout(POLL_INTERVAL);
            }
        }
    }

    /// Returns how many lines there were.
    fn write_waiting_lines(&mut self) -> usize {
        let queue = Arc::clone(&self.queue);
        let mut lines = 0;
        let mut text = String::new();
        for ended in queue.drain() {
            let line = access_line::format(&ended, self.format, SystemTime::now(), Instant::now());
            if text.len() + line.len() > WRITE_BYTES_MAX {
                self.write(&text);
                text.clear();
            }
            text.push_str(&line);
            lines += 1;
        }
        if !text.is_empty() {
            self.write(&text);
        }
        lines
    }

    fn write(&mut self, text: &str) {
        if let Err(error) = io::stdout().write_all(text.as_bytes()) {
            self.queue.count_dropped(text.lines().count() as u64);
            self.write_error = Some(error);
        }
    }

    fn warn_of_dropped_lines(&mut self, now: Instant, is_stopping: bool) {
        let lines = self.queue.dropped() - self.dropped_at_warning;
        let is_too_soon = self.warned_at.is_some_and(|at| now < at + WARNING_INTERVAL);
        if lines == 0 || (is_too_soon && !is_stopping) {
            return;
        }
        self.dropped_at_warning += lines;
        self.warned_at = Some(now);
        let reason = match self.write_error.take() {
            Some(error) => format!("standard output cannot be written: {}", text::plain(&error)),
            None => "connections ended faster than standard output took their lines".to_owned(),
        };
        warn!(
            event = "access_log_dropped",
            lines,
            reason,
            "the access log lacks {}: {reason}",
            count(lines, "line")
        );
    }
}
