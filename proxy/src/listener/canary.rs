//! Checks that new connections to a shared port reach hawser, by making one.
//!
//! That connection is the canary. The workers know it by its source address, answer it with a
//! greeting, and dial no backend for it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use hawser_dataplane::{CANARY_GREETING, WorkerPool};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::AsyncReadExt;
use tokio::net::TcpSocket;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::socket::Listener;

const GREETING_TIMEOUT: Duration = Duration::from_millis(500);
/// Two timeouts settle the matter, unless our own workers are behind with accepting.
const TIMEOUTS_MAX: usize = 20;

pub(crate) struct Canary {
    pool: Rc<WorkerPool>,
    /// The workers can expect only one canary at a time.
    turn: Mutex<()>,
}

/// The workers expect a canary until this is dropped, which also covers a cancelled check.
struct Expectation<'a>(&'a WorkerPool);

impl Canary {
    pub(crate) fn new(pool: Rc<WorkerPool>) -> Self {
        Self { pool, turn: Mutex::new(()) }
    }

    /// An error is a fault on our side, such as a lack of descriptors, and says nothing about the
    /// port. `our_listeners` is a function so that a waiting check keeps no listener open.
    pub(crate) async fn reaches_us(
        &self,
        address: SocketAddr,
        our_listeners: impl Fn() -> Vec<Listener>,
    ) -> io::Result<bool> {
        let target = loopback_if_unspecified(address);
        let socket = if target.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.bind(SocketAddr::new(target.ip(), 0))?;
        let source = socket.local_addr()?;

        let _turn = self.turn.lock().await;
        let _expectation = Expectation::new(&self.pool, source);
        let mut greeted = pin!(is_greeted(socket, target));

        // If a slow worker were taken for another program, the repair would steer real clients
        // away from it. So silence counts only while our accept queues are empty. It must happen
        // twice, because a worker may just have accepted, or this process may have been paused.
        let mut queues_were_empty = false;
        for _ in 0..TIMEOUTS_MAX {
            if let Ok(is_greeted) = timeout(GREETING_TIMEOUT, &mut greeted).await {
                return Ok(is_greeted);
            }
            let queues_are_empty = !has_waiting_clients(&our_listeners())?;
            if queues_were_empty && queues_are_empty {
                return Ok(false);
            }
            queues_were_empty = queues_are_empty;
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

impl<'a> Expectation<'a> {
    fn new(pool: &'a WorkerPool, source: SocketAddr) -> Self {
        pool.expect_canary(Some(source));
        Self(pool)
    }
}

impl Drop for Expectation<'_> {
    fn drop(&mut self) {
        self.0.expect_canary(None);
    }
}

fn loopback_if_unspecified(address: SocketAddr) -> SocketAddr {
    if !address.ip().is_unspecified() {
        address
    } else if address.is_ipv4() {
        (Ipv4Addr::LOCALHOST, address.port()).into()
    } else {
        (Ipv6Addr::LOCALHOST, address.port()).into()
    }
}

async fn is_greeted(socket: TcpSocket, target: SocketAddr) -> bool {
    let Ok(mut stream) = socket.connect(target).await else { return false };
    let mut greeting = [0; CANARY_GREETING.len()];
    stream.read_exact(&mut greeting).await.is_ok() && &greeting == CANARY_GREETING
}

fn has_waiting_clients(listeners: &[Listener]) -> io::Result<bool> {
    let mut fds: Vec<_> =
        listeners.iter().map(|listener| PollFd::new(&listener.fd, PollFlags::IN)).collect();
    let no_wait = Timespec::default();
    Ok(poll(&mut fds, Some(&no_wait))? > 0)
}
