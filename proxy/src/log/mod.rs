//! The log on standard error. A thread of its own writes it, so a blocked pipe stops nothing else.

pub(crate) mod access;
mod access_line;
mod events;
mod format;

use std::fmt::Debug;
use std::io::{self, Write};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tracing::Level;
use tracing::field::Field;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use self::events::Recorder;
pub(crate) use self::events::{Event, recent_events};
pub(crate) use self::format::LogFormat;

/// While this many lines wait to be written, further lines are dropped.
const WAITING_LINES_MAX: usize = 1024;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const PANIC_MESSAGE_TIMEOUT: Duration = Duration::from_millis(250);

/// Dropping this waits up to a second for each log's lines to be written.
pub(crate) struct Log(Option<WorkerGuard>);

pub(crate) fn start(format: LogFormat) -> Log {
    exit_on_panic();
    access::set_format(format);
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(WAITING_LINES_MAX)
        .thread_name("log")
        .finish(io::stderr());
    let builder = tracing_subscriber::fmt().with_target(false).with_writer(writer);
    let own_lines = Targets::new().with_target("hawser", Level::INFO);
    match format {
        LogFormat::Text => {
            let subscriber = builder.fmt_fields(debug_fn(write_text_field)).finish();
            subscriber.with(Recorder).with(own_lines).init();
        }
        LogFormat::Json => {
            let subscriber = builder.json().flatten_event(true).finish();
            subscriber.with(Recorder).with(own_lines).init();
        }
    }
    Log(Some(guard))
}

impl Drop for Log {
    fn drop(&mut self) {
        if let Some(access_writer) = access::stop() {
            run_with_timeout(FLUSH_TIMEOUT, move || drop(access_writer.join()));
        }
        // When its queue is full the guard prints to standard output, which may be the same
        // blocked pipe as standard error.
        let guard = self.0.take();
        run_with_timeout(FLUSH_TIMEOUT, move || drop(guard));
    }
}

/// Makes a panic in any thread end the process, which closes its listeners. The default handler
/// would first wait for standard error, which may be blocked, and then for a core dump.
fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let name = thread::current().name().unwrap_or("unnamed").to_owned();
        let line = format!("hawser has a bug, and exits: thread {name} {panic}\n");
        run_with_timeout(PANIC_MESSAGE_TIMEOUT, move || {
            let _ = io::stderr().write_all(line.as_bytes());
        });
        std::process::exit(1);
    }));
}

/// Runs `work` on a new thread, and waits no longer than `timeout` for it.
fn run_with_timeout(timeout: Duration, work: impl FnOnce() + Send + 'static) {
    let (done, finished) = mpsc::sync_channel(1);
    let spawned = thread::Builder::new().spawn(move || {
        work();
        let _ = done.send(());
    });
    if spawned.is_ok() {
        let _ = finished.recv_timeout(timeout);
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
