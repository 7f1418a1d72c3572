//! Stands in for RKE2's and k3s's built-in balancer: `builtin_balancer LISTEN SERVER...`.
//!
//! Like the real one, it has a single `SO_REUSEPORT` listener, exits if that cannot be bound, sends
//! everything to one server until a dial fails, and closes a client that no server accepts. It has
//! no health checks, because those of the real one never query the apiserver or etcd.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::timeout;

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

struct Servers {
    addresses: Vec<SocketAddr>,
    active: Cell<usize>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let addresses = std::env::args().skip(1).map(|address| address.parse());
    let addresses = addresses.collect::<Result<Vec<SocketAddr>, _>>()?;
    let (&listen, servers) = addresses.split_first().context("no address to listen on")?;
    let servers = Servers { addresses: servers.to_vec(), active: Cell::new(0) };
    LocalSet::new().run_until(serve(listen, Rc::new(servers))).await
}

async fn serve(listen: SocketAddr, servers: Rc<Servers>) -> Result<()> {
    let socket = if listen.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(true)?;
    socket.bind(listen).with_context(|| format!("bind {listen}"))?;
    let listener = socket.listen(4096)?;
    println!("listening");
    loop {
        let (client, _) = listener.accept().await?;
        println!("accepted");
        spawn_local(relay(client, Rc::clone(&servers)));
    }
}

async fn relay(mut client: TcpStream, servers: Rc<Servers>) -> Result<()> {
    let first = servers.active.get();
    let count = servers.addresses.len();
    for at in (first..count).chain(0..first) {
        let dial = timeout(DIAL_TIMEOUT, TcpStream::connect(servers.addresses[at]));
        let Ok(Ok(mut server)) = dial.await else { continue };
        servers.active.set(at);
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        copy_bidirectional(&mut client, &mut server).await?;
        break;
    }
    Ok(())
}
