//! The real balancer judges a server by its host's supervisor alone. Here a supervisor counts as up
//! while its port accepts connections, and only the timing of the real checks is kept.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::servers::{Evidence, ServerList};

#[derive(Clone, Copy)]
pub(crate) struct HealthCheck {
    supervisor_port: u16,
    interval: Duration,
    timeout: Duration,
}

impl HealthCheck {
    /// The agent's tunnel is sampled every second, and takes a minute to notice a silent host.
    pub(crate) fn tunnel(supervisor_port: u16) -> Self {
        Self { supervisor_port, interval: Duration::from_secs(1), timeout: Duration::from_secs(60) }
    }

    /// The real interval is random, and this is its lower bound.
    pub(crate) fn ping(supervisor_port: u16) -> Self {
        Self { supervisor_port, interval: Duration::from_secs(5), timeout: Duration::from_secs(1) }
    }

    /// Runs until the server leaves the list.
    pub(crate) async fn run(self, address: String, servers: Rc<RefCell<ServerList>>) {
        let (host, _) = address.rsplit_once(':').expect("HOST:PORT");
        let supervisor = format!("{host}:{}", self.supervisor_port);
        loop {
            let dialled = timeout(self.timeout, TcpStream::connect(&supervisor)).await;
            let is_up = dialled.is_ok_and(|stream| stream.is_ok());
            if !servers.borrow().listed().contains(&address) {
                return;
            }
            if is_up {
                servers.borrow_mut().record_success(&address, Evidence::Check, Instant::now());
            } else {
                servers.borrow_mut().record_failure(&address, Evidence::Check, Instant::now());
            }
            sleep(self.interval).await;
        }
    }
}
