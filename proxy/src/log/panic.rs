//! Makes a panic in any thread end the process, which closes its listeners.

use std::backtrace::Backtrace;
use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use super::timeout::run_with_timeout;

const MESSAGE_TIMEOUT: Duration = Duration::from_millis(250);
/// Finding the names of the functions means reading the binary, and clients wait meanwhile. A debug
/// build has far more to read.
const BACKTRACE_TIMEOUT: Duration =
    Duration::from_millis(if cfg!(debug_assertions) { 5000 } else { 500 });

/// The default handler would wait for standard error, which may be blocked, and then for a core dump.
pub(super) fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let name = thread::current().name().unwrap_or("unnamed").to_owned();
        let line = format!("hawser has a bug, and exits: thread {name} {panic}\n");
        if run_with_timeout(MESSAGE_TIMEOUT, move || write_error(&line)) {
            let backtrace = Backtrace::force_capture();
            run_with_timeout(BACKTRACE_TIMEOUT, move || write_error(&backtrace.to_string()));
        }
        std::process::exit(1);
    }));
}

fn write_error(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
