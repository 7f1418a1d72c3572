//! Checks what this host allows: io_uring, open files, and writing the state directory.

use std::path::Path;

use hawser_dataplane::{DriverChoice, WorkerPool};
use hawser_net::text::count;
use rustix::fs::{Access, access};

use super::finding::Finding;
use crate::config::Config;
use crate::daemon::limits;

/// With room for fewer connections than this, a busy node's clients could be refused.
const CONNECTIONS_MIN: u32 = 1000;
const ALLOW_IO_URING: &str = "allow the io_uring system calls (the seccomp profile, the \
    kernel.io_uring_disabled sysctl, the locked-memory limit) on Linux 6.1 or later";

pub(super) fn driver(config: &Config) -> Finding {
    let settings = limits::pool_settings(config);
    match WorkerPool::start(settings) {
        Ok(pool) if pool.driver == "uring" => Finding::fine("io_uring works"),
        Ok(_) if settings.driver == DriverChoice::Epoll => {
            Finding::fine("epoll works, and was chosen")
        }
        Ok(pool) => Finding::warning(
            format!("{}, so epoll will be used", pool.reason),
            format!("none is needed, but for less CPU {ALLOW_IO_URING}"),
        ),
        Err(error) => Finding::problem(
            format!("the workers cannot start: {error}"),
            format!("use --io auto, or {ALLOW_IO_URING}"),
        ),
    }
}

pub(super) fn descriptors(config: &Config) -> Finding {
    let possible = limits::connections_possible(config);
    let what = format!("the limit on open files allows {}", count(possible, "connection"));
    if possible >= config.max_connections.unwrap_or(CONNECTIONS_MIN) {
        return Finding::fine(what);
    }
    Finding::warning(what, "raise the hard limit, with LimitNOFILE= in the unit or `ulimit -Hn`")
}

pub(super) fn state_dir(directory: &Path) -> Finding {
    // hawser makes the directory if it is missing, so the nearest one that exists must be writable.
    let nearest = directory.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    let directory = directory.display();
    if nearest.is_dir() && access(nearest, Access::WRITE_OK).is_ok() {
        return Finding::fine(format!("{directory} can be written"));
    }
    Finding::warning(
        format!("{directory} cannot be written, so discovered servers are forgotten at a restart"),
        "give --state-dir a directory that hawser may write",
    )
}
