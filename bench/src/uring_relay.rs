//! A straightforward relay on `tokio-uring`, with one task and one buffer for each direction.

use std::net::{Shutdown, SocketAddr};
use std::rc::Rc;

use clap::Args;
use tokio_uring::buf::BoundedBuf;
use tokio_uring::net::{TcpListener, TcpStream};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Args)]
pub(crate) struct Options {
    listen: SocketAddr,
    backend: SocketAddr,
}

pub(crate) fn run(&Options { listen, backend }: &Options) -> anyhow::Result<()> {
    tokio_uring::start(async {
        let listener = TcpListener::bind(listen)?;
        loop {
            let (client, _) = listener.accept().await?;
            tokio_uring::spawn(relay(client, backend));
        }
    })
}

async fn relay(client: TcpStream, backend: SocketAddr) -> std::io::Result<()> {
    let client = Rc::new(client);
    let backend = Rc::new(TcpStream::connect(backend).await?);
    client.set_nodelay(true)?;
    backend.set_nodelay(true)?;
    tokio_uring::spawn(forward(Rc::clone(&client), Rc::clone(&backend)));
    forward(backend, client).await;
    Ok(())
}

async fn forward(from: Rc<TcpStream>, to: Rc<TcpStream>) {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    let ending = loop {
        let (read, filled) = from.read(buffer).await;
        let (written, sent) = match read {
            Ok(0) => break Shutdown::Write,
            Ok(count) => to.write_all(filled.slice(..count)).await,
            Err(_) => break Shutdown::Both,
        };
        if written.is_err() {
            break Shutdown::Both;
        }
        buffer = sent.into_inner();
    };
    let _ = to.shutdown(ending);
}
