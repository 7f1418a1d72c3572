//! A registration address: a balancer on its own host, with no health checks.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use hawser_rig::Host;
use hawser_rig::kube::Apiserver;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

pub(crate) struct Vip {
    pub(crate) address: SocketAddr,
    routing: Arc<Mutex<Routing>>,
    _alive: oneshot::Sender<()>,
}

struct Routing {
    usual: SocketAddr,
    next: Option<SocketAddr>,
    diverted: Option<AbortHandle>,
}

impl Vip {
    pub(crate) fn start(host: &Host, server: SocketAddr) -> Self {
        let address = host.address(Apiserver::PORT);
        let listener = host.enter(|| std::net::TcpListener::bind(address)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let routing = Arc::new(Mutex::new(Routing { usual: server, next: None, diverted: None }));
        let (alive, dropped) = oneshot::channel();
        let serving = serve(listener, Arc::clone(&routing));
        host.spawn(move || {
            let runtime = runtime::Builder::new_current_thread().enable_io().build().unwrap();
            runtime.spawn(serving);
            let _ = runtime.block_on(dropped);
        });
        Self { address, routing, _alive: alive }
    }

    /// Sends new connections to `server`. Open connections stay where they are.
    pub(crate) fn point_at(&self, server: SocketAddr) {
        self.routing.lock().unwrap().usual = server;
    }

    /// Sends only the next connection to `server`, and closes the connection that was diverted
    /// before.
    pub(crate) fn divert_one_to(&self, server: SocketAddr) {
        let mut routing = self.routing.lock().unwrap();
        if let Some(connection) = routing.diverted.take() {
            connection.abort();
        }
        routing.next = Some(server);
    }
}

async fn serve(listener: std::net::TcpListener, routing: Arc<Mutex<Routing>>) {
    let listener = TcpListener::from_std(listener).unwrap();
    while let Ok((client, _)) = listener.accept().await {
        let mut routing = routing.lock().unwrap();
        let next = routing.next.take();
        let connection = tokio::spawn(relay(client, next.unwrap_or(routing.usual)));
        if next.is_some() {
            routing.diverted = Some(connection.abort_handle());
        }
    }
}

async fn relay(mut client: TcpStream, server: SocketAddr) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
