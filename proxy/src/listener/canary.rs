//! Checks that new connections to a shared port reach hawser, by making one.
//!
//! That connection is the canary. The workers know it by its source address, answer it with a
//! greeting, and dial no backend for it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use hawser_dataplane::{CANARY_GREETING, WorkerPool};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags};
use socket2::{Domain, Socket, Type};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::socket::Listener;
use crate::liveness;

const GREETING_TIMEOUT: Duration = Duration::from_millis(500);
/// The most waits for a greeting. Two silent waits in a row end the check, but a wait does not
/// count while our own workers are behind with accepting.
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
        let socket = Socket::new(Domain::for_address(target), Type::STREAM.nonblocking(), None)?;
        socket.bind(&SocketAddr::new(target.ip(), 0).into())?;
        let source = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?;

        let _turn = self.turn.lock().await;
        let _expectation = Expectation::new(&self.pool, source);
        match net::connect(&socket, &target) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(errno @ (Errno::NOBUFS | Errno::NOMEM | Errno::ADDRNOTAVAIL | Errno::AGAIN)) => {
                return Err(errno.into());
            }
            Err(_) => return Ok(false),
        }
        let socket = TcpStream::from_std(socket.into())?;

        // If a slow worker were taken for another program, the repair would steer real clients
        // away from it. So silence counts only while our accept queues are empty and every worker
        // runs. It must happen twice, because a worker may just have accepted the canary.
        let mut was_silent = false;
        for _ in 0..TIMEOUTS_MAX {
            let _ = timeout(GREETING_TIMEOUT, socket.readable()).await;
            if let Some(is_greeted) = read_greeting(&socket) {
                return Ok(is_greeted);
            }
            let is_silent = !has_waiting_clients(&our_listeners())?
                && liveness::all_workers_respond(&self.pool).await;
            if was_silent && is_silent {
                return Ok(read_greeting(&socket) == Some(true));
            }
            was_silent = is_silent;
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

/// Returns `None` if nothing has arrived yet. This asks the kernel and not tokio, because after a
/// pause of the process tokio may fire a timeout before it has seen that the socket is readable.
fn read_greeting(socket: &TcpStream) -> Option<bool> {
    let mut greeting = [0; CANARY_GREETING.len()];
    match net::recv(socket, &mut greeting, RecvFlags::empty()) {
        Err(Errno::AGAIN) => None,
        Err(_) => Some(false),
        Ok(_) => Some(&greeting == CANARY_GREETING),
    }
}

fn has_waiting_clients(listeners: &[Listener]) -> io::Result<bool> {
    let mut fds: Vec<_> =
        listeners.iter().map(|listener| PollFd::new(&listener.fd, PollFlags::IN)).collect();
    let no_wait = Timespec::default();
    Ok(poll(&mut fds, Some(&no_wait))? > 0)
}
