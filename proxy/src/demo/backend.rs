//! A tiny server that answers websocket pings, and each byte of a plain connection with its name.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::thread;

use futures_util::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

pub(super) struct Backend {
    pub(super) name: u8,
    pub(super) address: SocketAddr,
    hang: oneshot::Sender<()>,
}

impl Backend {
    pub(super) fn start(name: u8) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, name));
            }
        });
        let (hang, hung) = oneshot::channel();
        thread::Builder::new().spawn(move || {
            let _ = runtime.block_on(hung);
            // Its sockets stay open and its kernel keeps accepting, as with a frozen process.
            std::mem::forget(runtime);
        })?;
        Ok(Self { name, address, hang })
    }

    pub(super) fn hang(self) {
        let _ = self.hang.send(());
    }
}

async fn serve(mut stream: TcpStream, name: u8) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut first = [0];
    stream.peek(&mut first).await?;
    // The probe opens with `GET`, and the demo's client never sends that letter.
    if first == *b"G" {
        let mut websocket =
            tokio_tungstenite::accept_async(stream).await.map_err(io::Error::other)?;
        // The library answers pings while it is being read.
        while let Some(Ok(_)) = websocket.next().await {}
        return Ok(());
    }
    while stream.read_u8().await.is_ok() {
        stream.write_u8(name).await?;
    }
    Ok(())
}
