//! `hawser demo`: a client, the real proxy and three backends, one of which hangs.

mod backend;

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use hawser_health::Target;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use self::backend::Backend;
use crate::config::{Config, Listen, RunFlags, ServiceFlags};
use crate::daemon::Daemon;
use crate::failure::Failure;
use crate::health_thread;

const REQUEST_INTERVAL: Duration = Duration::from_millis(20);
const REQUESTS_BEFORE_THE_FAULT: u32 = 50;
const DEMO_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn run() -> Result<(), Failure> {
    let backends = (b'A'..=b'C').map(Backend::start).collect::<io::Result<Vec<_>>>();
    let backends = backends.map_err(Failure::cannot("start the demo's backends"))?;
    let service = ServiceFlags {
        listen: vec![Listen::Address((Ipv4Addr::LOCALHOST, 0).into())],
        backend: backends.iter().map(|backend| Target::Address(backend.address)).collect(),
        probe: Some(hawser_health::ProbeKind::Websocket),
        ..ServiceFlags::default()
    };
    let config = Config::from_flags(RunFlags { service, ..RunFlags::default() })?;
    health_thread::run(async {
        let (daemon, _requests) = Daemon::start(config).await?;
        let result = timeout(DEMO_TIMEOUT, show_failover(daemon.addresses()[0], backends)).await;
        daemon.stop(async {}).await;
        result
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .map_err(Failure::cannot("finish the demo"))
    })
}

async fn show_failover(proxy: SocketAddr, mut backends: Vec<Backend>) -> io::Result<()> {
    let began = Instant::now();
    let say =
        |line: String| writeln!(io::stdout(), "{:5.2} s  {line}", began.elapsed().as_secs_f32());
    for backend in &backends {
        say(format!("backend {} listens on {}", char::from(backend.name), backend.address))?;
    }
    say(format!("hawser listens on {proxy}"))?;

    let mut client = TcpStream::connect(proxy).await?;
    let first = request(&mut client).await?;
    say(format!("a client asks every 20 ms over one connection, and {first} answers"))?;
    for _ in 0..REQUESTS_BEFORE_THE_FAULT {
        sleep(REQUEST_INTERVAL).await;
        request(&mut client).await?;
    }

    let in_use = backends.iter().position(|backend| char::from(backend.name) == first);
    let in_use = in_use.ok_or_else(|| io::Error::other("an unknown server answered"))?;
    backends.remove(in_use).hang();
    let hung_at = Instant::now();
    say(format!("{first} hangs: its sockets stay open, and it answers nothing"))?;
    let error = loop {
        sleep(REQUEST_INTERVAL).await;
        if let Err(error) = request(&mut client).await {
            break error;
        }
    };
    say(format!("hawser evicts {first}, and the client sees \"{}\"", error.kind()))?;

    let second = request(&mut TcpStream::connect(proxy).await?).await?;
    say(format!("the client reconnects, and {second} answers"))?;
    writeln!(
        io::stdout(),
        "\nFailover from {first} to {second} took {:.2} s.",
        hung_at.elapsed().as_secs_f32()
    )
}

/// Returns the name of the backend that answered.
async fn request(client: &mut TcpStream) -> io::Result<char> {
    client.write_u8(b'?').await?;
    Ok(client.read_u8().await?.into())
}
