//! Shares a port with RKE2's or k3s's built-in balancer, which serves again by itself when we stop.
//!
//! The kernel appends a listener to its port's group, and fills a closed one's slot with the last.
//! So with two listeners of ours and at most one other, slot 1 is ours whoever starts or restarts
//! when, and a program on the group sends everything there.

mod bypassing;
pub(crate) mod census;
mod decision;
mod lock;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::pin::pin;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::AsyncReadExt;
use tokio::net::TcpSocket;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{info, warn};

pub(super) use self::bypassing::Bypassing;
pub(crate) use self::decision::real_server;
use self::decision::{Facts, objection};
pub(super) use self::lock::Lock;
use super::listeners::{self, Listener};
use super::switchboard::Line;
use crate::failure::Failure;
use hawser_dataplane::CANARY_GREETING;
use hawser_dataplane::steer;

const OUR_SLOT: u32 = 1;
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const CANARY_WAIT: Duration = Duration::from_millis(500);
/// Two, unless our own workers are behind.
const CANARY_WAITS_MAX: usize = 20;
const SLOTS_TRIED_MAX: usize = 8;
const COUNT_INTERVAL: Duration = Duration::from_secs(30);

pub(super) struct SharedPort {
    address: SocketAddr,
    line: Line,
    is_inferred: bool,
    /// Two, or none.
    listeners: Vec<Listener>,
    /// The last reason given for staying off the port.
    excuse: Option<String>,
    is_bypassed: bool,
    bypassing: usize,
    counted_at: Option<Instant>,
}

impl SharedPort {
    /// `listeners` are those that are already on the port, if any.
    pub(super) fn new(
        address: SocketAddr,
        listeners: Vec<Listener>,
        line: Line,
        is_inferred: bool,
    ) -> Self {
        Self {
            address,
            line,
            is_inferred,
            listeners,
            excuse: None,
            is_bypassed: false,
            bypassing: 0,
            counted_at: None,
        }
    }

    /// Ends only if it `may_fail`, and the port cannot be shared at the first try.
    pub(super) async fn run(mut self, mut may_fail: bool) -> Failure {
        let began = Instant::now();
        let mut news = self.line.news();
        self.line.serving().await;
        // The monitor's first word comes at once.
        let _ = timeout(CHECK_INTERVAL, news.wait_for(Option::is_some)).await;
        loop {
            let known = news.borrow_and_update().unwrap_or_default();
            let port = self.address.port();
            let listeners =
                spawn_blocking(move || census::listeners(port)).await.unwrap_or_default();
            let facts = Facts {
                address: self.address,
                listeners: &listeners,
                ours: self.listeners.len(),
                is_inferred: self.is_inferred,
                knows_a_backend: known.has_backend,
                has_reached_a_backend: known.has_reached_backend,
                running_for: began.elapsed(),
            };
            let group = listeners.iter().filter(|&&other| other == self.address).count();
            match objection(&facts) {
                // Names and files take a moment, which is not worth a line.
                Some(_) if !known.has_backend && began.elapsed() < CHECK_INTERVAL => {}
                Some(reason) => self.stay_off(reason),
                None if !self.listeners.is_empty() => self.inspect(group).await,
                None => match (self.join(), std::mem::take(&mut may_fail)) {
                    (Ok(()), _) => self.inspect(group + 2).await,
                    (Err(failure), true) => return failure,
                    (Err(failure), false) => self.stay_off(failure.to_string()),
                },
            }
            let _ = timeout(CHECK_INTERVAL, news.changed()).await;
        }
    }

    fn join(&mut self) -> Result<(), Failure> {
        let open = || {
            listeners::bind(self.address, true)
                .map_err(|error| listeners::explain(self.address, &error, true))
        };
        let listeners = vec![open()?, open()?];
        // Before `listen` the program would make a group of its own, and the bind would fail.
        steer(listeners[1].fd.as_fd(), OUR_SLOT)
            .map_err(Failure::cannot(&format!("steer the connections of {}", self.address)))?;
        self.line.listen(self.address, &listeners);
        (self.listeners, self.excuse, self.counted_at) = (listeners, None, None);
        Ok(())
    }

    fn stay_off(&mut self, reason: String) {
        if !self.listeners.is_empty() {
            self.listeners.clear();
            self.line.release(self.address, &reason);
        } else if self.excuse.as_ref() != Some(&reason) {
            let (service, address) = (self.line.name(), self.address);
            warn!(event = "not_listening", service, %address, reason, "leaving {address} alone: {reason}");
        }
        self.excuse = Some(reason);
    }

    async fn inspect(&mut self, group: usize) {
        let (service, address) = (self.line.name().to_owned(), self.address);
        // An error here is our own, such as a lack of descriptors, and shows nothing.
        if !self.reaches_us().await.unwrap_or(true) {
            let is_repaired = self.repair(group).await;
            if is_repaired {
                warn!(event = "sharing_repaired", service, %address, "connections to {address} were going to another listener, and reach hawser again");
            } else if !self.is_bypassed {
                warn!(event = "sharing_broken", service, %address, "connections to {address} do not reach hawser; look for a firewall redirect, or for a program that steers the port");
            }
            (self.is_bypassed, self.counted_at) = (!is_repaired, None);
        } else if std::mem::take(&mut self.is_bypassed) {
            info!(event = "sharing_repaired", service, %address, "connections to {address} reach hawser again");
        }
        if self.counted_at.is_none_or(|at| at.elapsed() >= COUNT_INTERVAL)
            && (group > 2 || self.bypassing > 0 || self.counted_at.is_none())
        {
            self.counted_at = Some(Instant::now());
            let connections = spawn_blocking(move || census::bypassing(address)).await.unwrap_or(0);
            match (std::mem::replace(&mut self.bypassing, connections), connections) {
                (before, now) if before == now => {}
                (_, 0) => {
                    info!(event = "bypassing", service, %address, connections, "no connection to {address} bypasses hawser any more")
                }
                _ => {
                    warn!(event = "bypassing", service, %address, connections, "the other listener on {address} has {connections} of its connections, made while hawser was away; restart the rke2 or k3s service to move them")
                }
            }
        }
    }

    /// Somebody may have replaced the program, or a second other listener moved the slots.
    async fn repair(&self, group: usize) -> bool {
        let point_at = |slot| {
            self.listeners.first().is_some_and(|listener| steer(listener.fd.as_fd(), slot).is_ok())
        };
        // Once broken, searching again and again would only send more traffic astray.
        let others = (0..group.min(SLOTS_TRIED_MAX) as u32)
            .filter(|&slot| slot != OUR_SLOT && !self.is_bypassed);
        for slot in std::iter::once(OUR_SLOT).chain(others) {
            if point_at(slot) && self.reaches_us().await.unwrap_or(false) {
                return true;
            }
        }
        point_at(OUR_SLOT);
        false
    }

    /// Connects to the port as a client would. A worker of ours answers, and dials no backend.
    async fn reaches_us(&self) -> io::Result<bool> {
        let mut target = self.address;
        if target.ip().is_unspecified() {
            target.set_ip(if target.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let socket = if target.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.bind(SocketAddr::new(target.ip(), 0))?;
        let from = socket.local_addr()?;
        let greeting = async {
            let mut greeting = [0; CANARY_GREETING.len()];
            socket.connect(target).await?.read_exact(&mut greeting).await?;
            io::Result::Ok(greeting)
        };
        // To take a slow worker for a stranger would have us steer real clients away from it. The
        // second silence is for a worker that had accepted, or a process that was paused.
        let verdict = async {
            let (mut greeting, mut was_idle) = (pin!(greeting), false);
            for _ in 0..CANARY_WAITS_MAX {
                if let Ok(greeting) = timeout(CANARY_WAIT, &mut greeting).await {
                    return Ok(greeting.is_ok_and(|greeting| &greeting == CANARY_GREETING));
                }
                let is_idle = !self.has_clients_waiting()?;
                if std::mem::replace(&mut was_idle, is_idle) && is_idle {
                    return Ok(false);
                }
            }
            Err(io::ErrorKind::TimedOut.into())
        };
        self.line.with_canary(from, verdict).await
    }

    fn has_clients_waiting(&self) -> io::Result<bool> {
        let mut listeners: Vec<_> =
            self.listeners.iter().map(|open| PollFd::new(&open.fd, PollFlags::IN)).collect();
        Ok(poll(&mut listeners, Some(&Timespec::default()))? > 0)
    }
}
