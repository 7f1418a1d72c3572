//! Logs to standard error through a thread of its own, so that a blocked pipe stops nothing else.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, SystemTime};

use tracing::field::{Field, Visit};
use tracing::{Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::admin::protocol::Event;

/// Lines beyond this are dropped.
const WAITING_LINES_MAX: usize = 1024;
const RECENT_MAX: usize = 1000;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);
const LAST_WORDS_LIMIT: Duration = Duration::from_millis(250);

/// For `hawser events`. Workers never log, so they never wait for this.
static RECENT: Mutex<VecDeque<Event>> = Mutex::new(VecDeque::new());

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    #[default]
    Text,
    Json,
}

enum Entry {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
}

#[derive(Clone)]
struct Queue(SyncSender<Entry>);

/// Waits a moment, when dropped, for what has been logged to be written.
pub(crate) struct Log(Queue);

pub(crate) fn start(format: LogFormat) -> io::Result<Log> {
    exit_on_panic();
    let (sender, entries) = mpsc::sync_channel(WAITING_LINES_MAX);
    thread::Builder::new().name("log".to_owned()).spawn(move || {
        for entry in entries {
            match entry {
                Entry::Line(line) => drop(io::stderr().write_all(&line)),
                Entry::Flush(done) => drop(done.send(())),
            }
        }
    })?;
    let queue = Queue(sender);
    let log = Log(queue.clone());
    let builder = tracing_subscriber::fmt().with_target(false).with_writer(move || queue.clone());
    let ours = Targets::new().with_target("hawser", Level::INFO);
    match format {
        LogFormat::Text => {
            builder.fmt_fields(debug_fn(text_field)).finish().with(Recorder).with(ours).init()
        }
        LogFormat::Json => {
            builder.json().flatten_event(true).finish().with(Recorder).with(ours).init()
        }
    }
    Ok(log)
}

/// Makes a panic in any thread end the process, and so close its listeners. The usual handler would
/// first wait for standard error, which may be blocked, and then for a core dump.
fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let name = thread::current().name().unwrap_or("unnamed").to_owned();
        let line = format!("hawser has a bug, and exits: thread {name} {panic}\n");
        let (done, written) = mpsc::sync_channel(1);
        let write = move || done.send(io::stderr().write_all(line.as_bytes()));
        if thread::Builder::new().spawn(write).is_ok() {
            let _ = written.recv_timeout(LAST_WORDS_LIMIT);
        }
        std::process::exit(1);
    }));
}

/// A message says all that its other fields do, except which service it is about.
fn text_field(writer: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> std::fmt::Result {
    match field.name() {
        "message" => write!(writer, "{value:?}"),
        "service" => write!(writer, " service={value:?}"),
        _ => Ok(()),
    }
}

/// Oldest first.
pub(crate) fn recent() -> Vec<Event> {
    RECENT.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
}

struct Recorder;

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, logged: &tracing::Event<'_>, _: Context<'_, S>) {
        let time = humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH))
            .to_string();
        let mut event = Event { time, ..Event::default() };
        logged.record(&mut event);
        let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        if recent.len() == RECENT_MAX {
            recent.pop_front();
        }
        recent.push_back(event);
    }
}

impl Visit for Event {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "event" => self.event = value.to_owned(),
            "service" => self.service = Some(value.to_owned()),
            "backend" => self.backend = Some(value.to_owned()),
            "message" => self.message = value.to_owned(),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(Entry::Line(line.to_vec()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let (done, flushed) = mpsc::sync_channel(1);
        if self.0.0.try_send(Entry::Flush(done)).is_ok() {
            let _ = flushed.recv_timeout(FLUSH_LIMIT);
        }
    }
}
