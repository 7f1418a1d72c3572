//! Stands in for RKE2's and k3s's built-in balancer, as of k3s `2a1e2e8cf41b`.
//!
//! Like the real one, it listens with `SO_REUSEPORT` and MPTCP, exits if its first address cannot
//! be bound, sends everything to one server, and closes a client that no server accepts. It never
//! queries an apiserver or etcd.
//!
//! The real one is told of servers by the rest of RKE2 or k3s. This one reads such updates from its
//! standard input, as lines of the form `servers HOST:PORT...` or `default HOST:PORT`. It prints a
//! line when it listens, accepts a client, disconnects one to fail over, or has applied an update.

mod health_check;
mod listener;
mod servers;
mod state_file;

use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Result, bail};
use clap::Parser;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::timeout;

use self::health_check::HealthCheck;
use self::servers::{Evidence, ServerList};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Parser)]
struct Flags {
    listen: SocketAddr,
    /// The servers that discovery finds at the start.
    servers: Vec<String>,
    /// Also listen on the other loopback address, as releases since RKE2 v1.34.2 do.
    #[arg(long)]
    both_loopbacks: bool,
    /// The address from the `server` setting.
    #[arg(long)]
    default: Option<String>,
    #[arg(long)]
    state_file: Option<PathBuf>,
    /// Check health as the API's and the supervisor's balancers do, at this supervisor port.
    #[arg(long)]
    tunnel_port: Option<u16>,
    /// Check health as etcd's balancer does, at this supervisor port.
    #[arg(long, conflicts_with = "tunnel_port")]
    ping_port: Option<u16>,
}

struct Balancer {
    servers: Rc<RefCell<ServerList>>,
    state_file: Option<PathBuf>,
    health_check: Option<HealthCheck>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    LocalSet::new().run_until(serve(Flags::parse())).await
}

async fn serve(flags: Flags) -> Result<()> {
    let listeners = listener::listen(flags.listen, flags.both_loopbacks)?;
    let tunnel = flags.tunnel_port.map(HealthCheck::tunnel);
    let balancer = Balancer {
        servers: Rc::default(),
        state_file: flags.state_file,
        health_check: tunnel.or(flags.ping_port.map(HealthCheck::ping)),
    };
    // On an etcd-only RKE2 server, the default of the API's balancer is that balancer itself.
    if let Some(default) = flags.default.filter(|default| *default != flags.listen.to_string()) {
        balancer.servers.borrow_mut().set_default(&default);
    }
    balancer.load()?;
    if !flags.servers.is_empty() {
        balancer.set_servers(&flags.servers)?;
    }
    println!("listening");
    for listener in listeners {
        spawn_local(accept(listener, Rc::clone(&balancer.servers)));
    }

    let mut updates = lines_of_standard_input();
    while let Some(update) = updates.recv().await {
        balancer.apply(&update)?;
        println!("applied");
    }
    std::future::pending().await
}

impl Balancer {
    fn load(&self) -> Result<()> {
        let Some(path) = &self.state_file else { return Ok(()) };
        let saved = state_file::read(path, &self.servers.borrow());
        match saved {
            Some(addresses) => self.set_servers(&addresses),
            None => self.save(),
        }
    }

    fn save(&self) -> Result<()> {
        match &self.state_file {
            Some(path) => state_file::write(path, &self.servers.borrow()),
            None => Ok(()),
        }
    }

    fn apply(&self, update: &str) -> Result<()> {
        let words: Vec<String> = update.split_whitespace().map(str::to_owned).collect();
        match words.as_slice() {
            [verb, addresses @ ..] if verb == "servers" => self.set_servers(addresses),
            [verb, address] if verb == "default" => {
                self.servers.borrow_mut().set_default(address);
                self.save()
            }
            _ => bail!("unknown update {update:?}"),
        }
    }

    fn set_servers(&self, addresses: &[String]) -> Result<()> {
        let before = self.servers.borrow().listed();
        self.servers.borrow_mut().set_listed(addresses, Instant::now());
        let added: Vec<_> = addresses.iter().filter(|address| !before.contains(address)).collect();
        if added.is_empty() && addresses.len() == before.len() {
            return Ok(());
        }
        if let Some(check) = self.health_check {
            for address in added {
                spawn_local(check.run(address.clone(), Rc::clone(&self.servers)));
            }
        }
        self.save()
    }
}

fn lines_of_standard_input() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(1);
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
    });
    lines
}

async fn accept(listener: TcpListener, servers: Rc<RefCell<ServerList>>) {
    loop {
        let (client, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => panic!("cannot accept: {error}"),
        };
        println!("accepted {peer}");
        spawn_local(relay(client, peer, Rc::clone(&servers)));
    }
}

async fn relay(
    mut client: TcpStream,
    peer: SocketAddr,
    servers: Rc<RefCell<ServerList>>,
) -> io::Result<()> {
    let Some((mut server, mut closing)) = dial(&servers).await else { return Ok(()) };
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::select! {
        _ = copy_bidirectional(&mut client, &mut server) => {}
        _ = closing.changed() => println!("disconnected {peer}"),
    }
    Ok(())
}

/// Tries every server in turn, those that have failed too.
async fn dial(servers: &RefCell<ServerList>) -> Option<(TcpStream, watch::Receiver<()>)> {
    let order = servers.borrow().dial_order();
    for address in order {
        let dialled = timeout(DIAL_TIMEOUT, TcpStream::connect(&address)).await;
        let mut servers = servers.borrow_mut();
        let Ok(Ok(stream)) = dialled else {
            servers.record_failure(&address, Evidence::Dial, Instant::now());
            continue;
        };
        if let Some(closing) = servers.add_connection(&address) {
            servers.record_success(&address, Evidence::Dial, Instant::now());
            return Some((stream, closing));
        }
    }
    None
}
