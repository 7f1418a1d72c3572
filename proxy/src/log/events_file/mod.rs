//! Keeps the events in a file, so that `hawser events` reaches back past a restart. A thread of its
//! own does all the reading and writing, so a slow or hung disk delays nothing else.

mod budget;
mod contents;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hawser_net::text::plain;
use tracing::warn;

use self::budget::WriteBudget;
use super::events;

/// A file that would grow past this size is replaced by one with the newest events.
const FILE_BYTES_MAX: usize = 512 * 1024;
const NEW_FILE_BYTES_MAX: usize = FILE_BYTES_MAX / 2;
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

static THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
static IS_STOPPING: AtomicBool = AtomicBool::new(false);
static IS_HANDED_OVER: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    /// The earlier events are in the file.
    Fresh,
    /// The old process has passed on the earlier events. It still has the file open, so this process
    /// puts a new file in its place.
    Upgrade,
}

/// Starts to keep the events in `directory`. `label` tells this instance from others that use it.
pub(crate) fn start(directory: &Path, label: &str, start: Start) {
    let path = directory.join(format!("events-{}.jsonl", label.replace('/', "-")));
    let saver = Saver { path: path.clone(), file: None, file_bytes: 0, is_failing: false };
    match thread::Builder::new().name("events".to_owned()).spawn(move || saver.run(start)) {
        Ok(thread) => *THREAD.lock().unwrap_or_else(PoisonError::into_inner) = Some(thread),
        Err(error) => warn_of(&path, "cannot be written", &error),
    }
}

/// After an upgrade the path belongs to the new process. This one only appends to the file that it
/// has open, which is still at that path if the new process is a release that keeps no events.
pub(crate) fn hand_over() {
    IS_HANDED_OVER.store(true, Ordering::Release);
}

/// Has the thread end once it has written the last events. Returns it, if there is one.
pub(super) fn stop() -> Option<JoinHandle<()>> {
    IS_STOPPING.store(true, Ordering::Release);
    let thread = THREAD.lock().unwrap_or_else(PoisonError::into_inner).take()?;
    thread.thread().unpark();
    Some(thread)
}

struct Saver {
    path: PathBuf,
    /// `None` makes the next write replace the file.
    file: Option<File>,
    file_bytes: usize,
    is_failing: bool,
}

impl Saver {
    fn run(mut self, start: Start) {
        events::wake_on_each_event(thread::current());
        if start == Start::Fresh {
            match self.load() {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    warn_of(&self.path, "cannot be used, so the earlier events are lost", &error);
                    self.is_failing = true;
                }
                _ => {}
            }
        }
        let mut budget = WriteBudget::new(Instant::now());
        // The start is forced to disk, so that a power cut soon after it shows as an unclean exit.
        self.save(&mut budget);
        self.sync();
        while !IS_STOPPING.load(Ordering::Acquire) {
            let wait = budget.next_write().saturating_duration_since(Instant::now());
            if !events::has_unsaved() {
                thread::park();
            } else if wait.is_zero() {
                self.save(&mut budget);
            } else {
                thread::park_timeout(wait);
            }
        }
        self.save(&mut budget);
        self.sync();
    }

    /// Restores the file's events, and opens it to append to.
    fn load(&mut self) -> io::Result<()> {
        // Opening a named pipe would block the thread for good.
        if !fs::metadata(&self.path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        File::open(&self.path)?.take(FILE_BYTES_MAX as u64).read_to_end(&mut bytes)?;
        let earlier = contents::decode(&bytes);
        if let Some(last) = contents::last_event_of_unclean_run(&earlier) {
            let time = hawser_net::text::printable(&last.time);
            warn!(
                event = "unclean_exit",
                "the last hawser did not stop in order: it crashed or was killed, or the host lost \
                 power, some time after {time}"
            );
        }
        events::insert_earlier_events(earlier);
        // A power cut can leave half a line, to which nothing may be appended.
        if bytes.ends_with(b"\n") {
            self.file = File::options().append(true).open(&self.path).ok();
            self.file_bytes = bytes.len();
        }
        Ok(())
    }

    fn save(&mut self, budget: &mut WriteBudget) {
        match self.write() {
            Ok(bytes) => {
                self.is_failing = false;
                budget.spend(Instant::now(), bytes);
            }
            Err(error) => {
                if !self.is_failing {
                    warn_of(&self.path, "cannot be written, so a restart loses the events", &error);
                }
                self.is_failing = true;
                self.file = None;
                budget.pause_until(Instant::now() + RETRY_INTERVAL);
            }
        }
    }

    /// Returns how many bytes it wrote. An append is not forced to disk: the kernel gathers those of
    /// half a minute into one write, and a crash of hawser alone loses none.
    fn write(&mut self) -> io::Result<usize> {
        let is_handed_over = IS_HANDED_OVER.load(Ordering::Acquire);
        let lines = contents::encode_newest(&events::take_unsaved(), NEW_FILE_BYTES_MAX);
        match &mut self.file {
            Some(file) if self.file_bytes + lines.len() <= FILE_BYTES_MAX => {
                file.write_all(&lines)?;
                self.file_bytes += lines.len();
                Ok(lines.len())
            }
            _ if is_handed_over => Ok(0),
            _ => self.replace(),
        }
    }

    /// Replaces the file atomically: after a power cut it is either the old one or the new one.
    fn replace(&mut self) -> io::Result<usize> {
        let lines = contents::encode_newest(&events::take_all(), NEW_FILE_BYTES_MAX);
        fs::create_dir_all(self.path.parent().unwrap_or(Path::new(".")))?;
        let temporary = self.path.with_added_extension("new");
        let _ = fs::remove_file(&temporary);
        let mut file = File::create_new(&temporary)?;
        file.write_all(&lines)?;
        file.sync_all()?;
        fs::rename(&temporary, &self.path)?;
        self.file = Some(file);
        self.file_bytes = lines.len();
        Ok(lines.len())
    }

    fn sync(&self) {
        if let Some(file) = &self.file {
            let _ = file.sync_data();
        }
    }
}

fn warn_of(path: &Path, what: &str, error: &io::Error) {
    let reason = plain(error);
    warn!(event = "events_file", reason, "the file {} {what}: {reason}", path.display());
}
