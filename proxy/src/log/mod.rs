//! The log on standard error. A thread of its own writes it, so a blocked pipe stops nothing else.

pub(crate) mod access;
mod access_line;
mod events;
pub(crate) mod events_file;
mod format;
mod level;
mod panic;
mod timeout;

use std::fmt::Debug;
use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use tracing::field::Field;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, reload};

use self::events::Recorder;
pub(crate) use self::events::{Event, EventReader, insert_earlier_events, recent_events};
pub(crate) use self::format::LogFormat;
pub(crate) use self::level::LogLevel;
use self::timeout::run_with_timeout;

/// While this many lines wait to be written, further lines are dropped.
const WAITING_LINES_MAX: usize = 1024;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();
static DROPPED_LINES: OnceLock<ErrorCounter> = OnceLock::new();

/// Dropping this waits up to a second for each log's lines to be written.
pub(crate) struct Log(Option<WorkerGuard>);

pub(crate) fn start(format: LogFormat, level: &LogLevel) -> Log {
    panic::exit_on_panic();
    access::set_format(format);
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(WAITING_LINES_MAX)
        .thread_name("log")
        .finish(io::stderr());
    let _ = DROPPED_LINES.set(writer.error_counter());
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(writer);
    let lines = match format {
        LogFormat::Text => lines.fmt_fields(debug_fn(write_text_field)).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let (filter, handle) = reload::Layer::new(level.targets());
    let _ = FILTER.set(handle);
    // `hawser events` shows the same lines whatever the level is.
    let recorder = Recorder.with_filter(LogLevel::default().targets());
    tracing_subscriber::registry().with(lines.with_filter(filter)).with(recorder).init();
    Log(Some(guard))
}

pub(crate) fn set_level(level: &LogLevel) {
    if let Some(filter) = FILTER.get() {
        let _ = filter.reload(level.targets());
    }
}

/// Returns how many lines were dropped because standard error did not take them in time.
pub(crate) fn dropped_lines() -> u64 {
    DROPPED_LINES.get().map_or(0, |counter| counter.dropped_lines() as u64)
}

impl Drop for Log {
    fn drop(&mut self) {
        for writer in [access::stop(), events_file::stop()].into_iter().flatten() {
            run_with_timeout(FLUSH_TIMEOUT, move || drop(writer.join()));
        }
        // When its queue is full the guard prints to standard output, which may be the same
        // blocked pipe as standard error.
        let guard = self.0.take();
        run_with_timeout(FLUSH_TIMEOUT, move || drop(guard));
    }
}

/// The text format leaves out every field but the service, because the message repeats them.
fn write_text_field(writer: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> std::fmt::Result {
    match field.name() {
        "message" => write!(writer, "{value:?}"),
        "service" => write!(writer, " service={value:?}"),
        _ => Ok(()),
    }
}
