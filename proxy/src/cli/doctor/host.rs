//! What this host allows.

use std::path::Path;

use hawser_health::text::count;
use rustix::fs::{Access, access};

use super::Finding;
use crate::config::Config;
use crate::daemon::limits;
use hawser_dataplane::{DriverChoice, WorkerPool};

/// Below this a busy node could be turned away.
const CONNECTIONS_AT_LEAST: u32 = 1000;

pub(super) fn driver(config: &Config) -> Finding {
    let allow = "allow the io_uring system calls (the seccomp profile, the kernel.io_uring_disabled sysctl, \
        the locked-memory limit) on Linux 6.1 or later";
    match WorkerPool::start(limits::pool_settings(config)) {
        Ok(pool) if pool.driver == "uring" => Finding::Fine("io_uring works".to_owned()),
        Ok(_) if config.driver.choice() == DriverChoice::Epoll => {
            Finding::Fine("epoll works, and was chosen".to_owned())
        }
        Ok(pool) => Finding::Warning(
            format!("{}, so epoll will be used", pool.reason),
            format!("none is needed, but for less CPU {allow}"),
        ),
        Err(error) => Finding::Problem(
            format!("the workers cannot start: {error}"),
            format!("use --io auto, or {allow}"),
        ),
    }
}

pub(super) fn descriptors(config: &Config) -> Finding {
    let possible = limits::connections_possible(config);
    let what = format!("the limit on open files allows {}", count(possible, "connection"));
    if possible >= config.max_connections.unwrap_or(CONNECTIONS_AT_LEAST) {
        return Finding::Fine(what);
    }
    Finding::Warning(
        what,
        "raise the hard limit, with LimitNOFILE= in the unit or `ulimit -Hn`".to_owned(),
    )
}

pub(super) fn state_dir(directory: &Path) -> Finding {
    let nearest = directory.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    if nearest.is_dir() && access(nearest, Access::WRITE_OK).is_ok() {
        return Finding::Fine(format!("{} can be written", directory.display()));
    }
    let what = format!(
        "{} cannot be written, so discovered servers are forgotten at a restart",
        directory.display()
    );
    Finding::Warning(what, "give --state-dir a directory that hawser may write".to_owned())
}
