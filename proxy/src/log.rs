//! Logs to standard error through a thread of its own, so that a blocked pipe stops nothing else.

use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use tracing::Level;
use tracing::field::Field;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// Lines beyond this are dropped.
const WAITING_LINES_MAX: usize = 1024;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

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
        LogFormat::Text => builder.fmt_fields(debug_fn(text_field)).finish().with(ours).init(),
        LogFormat::Json => builder.json().flatten_event(true).finish().with(ours).init(),
    }
    Ok(log)
}

/// A message says all that its other fields do, except which service it is about.
fn text_field(
    writer: &mut Writer<'_>,
    field: &Field,
    value: &dyn std::fmt::Debug,
) -> std::fmt::Result {
    match field.name() {
        "message" => write!(writer, "{value:?}"),
        "service" => write!(writer, " service={value:?}"),
        _ => Ok(()),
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
