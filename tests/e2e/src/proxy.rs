//! Starting hawser in front of scripted servers, and the checks that many tests share.

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use hawser_rig::{Driver, Event, Hawser, HawserBuilder, WAIT_TIMEOUT, wait_until};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Server;

/// Returns a builder for `hawser run` with these backends and space-separated flags.
pub fn proxy<'a>(
    driver: Driver,
    servers: impl IntoIterator<Item = &'a Server>,
    flags: &str,
) -> HawserBuilder {
    raise_open_file_limit();
    let backends = servers.into_iter().map(|server| server.address);
    Hawser::builder(driver).backends(backends).args(flags.split_whitespace())
}

/// Tests hold thousands of sockets, and the usual soft limit is 1,024.
pub fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

#[track_caller]
pub fn server_at(servers: &mut [Server], address: SocketAddr) -> &mut Server {
    servers.iter_mut().find(|server| server.address == address).expect("one of our servers")
}

/// What the workers reported as they stopped.
#[derive(Debug)]
pub struct Totals {
    pub connections_by_worker: Vec<u64>,
    pub copied_bytes: u64,
    pub spliced_bytes: u64,
}

pub trait HawserExt {
    fn wait_until_ready<'a>(&self, servers: impl IntoIterator<Item = &'a Server>);

    fn wait_for_eviction(&self, backend: SocketAddr) -> Event;

    /// Sleeps for `period`, then asserts that hawser has reset no connection since it started.
    fn assert_no_resets_for(&self, period: Duration);

    /// Waits until no more than `count` descriptors are open.
    fn wait_for_descriptors(&self, count: usize);

    /// Sends SIGTERM and asserts a clean exit, with every buffer and pipe back in its pool.
    fn stop_cleanly(&self) -> Totals;
}

impl HawserExt for Hawser {
    #[track_caller]
    fn wait_until_ready<'a>(&self, servers: impl IntoIterator<Item = &'a Server>) {
        for server in servers {
            self.wait_for_state(server.address, "ready", WAIT_TIMEOUT);
        }
    }

    #[track_caller]
    fn wait_for_eviction(&self, backend: SocketAddr) -> Event {
        self.wait_for_event("an eviction", WAIT_TIMEOUT, |event| event.is_about("evicted", backend))
    }

    #[track_caller]
    fn assert_no_resets_for(&self, period: Duration) {
        thread::sleep(period);
        let mut cuts = self.events();
        cuts.retain(|e| e.is("flow_lost") || (e.is("evicted") && e.number("connections") > 0));
        assert!(cuts.is_empty(), "connections were cut: {cuts:?}");
    }

    #[track_caller]
    fn wait_for_descriptors(&self, count: usize) {
        // Idle pipes stay pooled for some 15 s.
        let what = format!("descriptors to fall from {} to {count}", self.descriptors());
        wait_until(&what, 2 * WAIT_TIMEOUT, || self.descriptors() <= count);
    }

    #[track_caller]
    fn stop_cleanly(&self) -> Totals {
        assert_eq!(self.stop().code(), Some(0));
        let workers = self.events_named("worker_stopped");
        assert_eq!(workers.len() as u64, self.events_named("started")[0].number("workers"));
        let each = |field: &'static str| workers.iter().map(move |worker| worker.number(field));
        assert_eq!(each("buffers_lent").sum::<u64>(), 0, "buffers leaked");
        assert_eq!(each("pipes_lent").sum::<u64>(), 0, "pipes leaked");
        Totals {
            connections_by_worker: each("connections").collect(),
            copied_bytes: each("copied_bytes").sum(),
            spliced_bytes: each("spliced_bytes").sum(),
        }
    }
}
