//! Clients that open a new connection for every request.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hawser_e2e::KUBERNETES_SERVICE;
use hawser_rig::kube::User;
use hawser_rig::{Host, Https, WAIT_TIMEOUT};
use rustls::ClientConfig;

const CLIENTS: usize = 4;
const PAUSE: Duration = Duration::from_millis(150);

#[derive(Debug, Default)]
pub(crate) struct Counts {
    pub(crate) served: usize,
    /// Requests that were reset or answered with an error.
    pub(crate) failed: usize,
    /// Requests that neither succeeded nor failed within [`WAIT_TIMEOUT`].
    pub(crate) hung: usize,
}

pub(crate) struct Load {
    stopped: Arc<AtomicBool>,
    clients: Vec<JoinHandle<Vec<io::Result<bool>>>>,
}

impl Load {
    pub(crate) fn start(host: &Host, proxy: SocketAddr, user: &User) -> Self {
        let stopped = Arc::new(AtomicBool::new(false));
        let client = |_| {
            let stopped = Arc::clone(&stopped);
            let tls = Arc::clone(&user.tls);
            host.spawn(move || {
                let mut outcomes = Vec::new();
                while !stopped.load(Ordering::Relaxed) {
                    outcomes.push(request_once(proxy, &tls));
                    thread::sleep(PAUSE);
                }
                outcomes
            })
        };
        Self { clients: (0..CLIENTS).map(client).collect(), stopped }
    }

    /// Stops the clients, and waits for the requests that are still in flight.
    pub(crate) fn stop(mut self) -> Counts {
        self.stopped.store(true, Ordering::Relaxed);
        let mut counts = Counts::default();
        for outcome in self.clients.drain(..).flat_map(|client| client.join().unwrap()) {
            match outcome {
                Ok(true) => counts.served += 1,
                Err(error) if error.kind() == ErrorKind::TimedOut => counts.hung += 1,
                _ => counts.failed += 1,
            }
        }
        counts
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
    }
}

fn request_once(proxy: SocketAddr, tls: &Arc<ClientConfig>) -> io::Result<bool> {
    let mut connection =
        Https::over(TcpStream::connect_timeout(&proxy, WAIT_TIMEOUT)?, tls, WAIT_TIMEOUT)?;
    Ok(connection.get(KUBERNETES_SERVICE)?.is_success())
}
