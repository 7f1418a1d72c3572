//! Accepts a server's connections, and tells probes from test traffic by their first byte.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::recorded::{Connection, Kind};
use super::script::Shared;
use super::{etcd, http};
use crate::{Ending, link, session};

pub(super) async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        let (stream, _) = listener.accept().await.expect("accept");
        let mut seen = shared.seen.lock().unwrap();
        let record = Record { shared: shared.clone(), index: seen.connections.len() };
        seen.connections.push(Connection { kind: Kind::Silent, ending: None });
        tokio::spawn(serve(Observed { stream, record }));
    }
}

async fn serve(mut observed: Observed) -> io::Result<()> {
    let Record { shared, index } = observed.record.clone();
    observed.stream.set_nodelay(true)?;
    let mut first = [0];
    match observed.stream.peek(&mut first).await {
        Ok(0) => {
            observed.record.ended(Ending::Fin);
            return Ok(());
        }
        Ok(_) => {}
        Err(error) => {
            observed.record.failed(&error);
            return Err(error);
        }
    }
    let is_traffic = matches!(first[0], link::GREETING | session::GREETING);
    shared.seen.lock().unwrap().connections[index].kind =
        if is_traffic { Kind::Traffic } else { Kind::Probe };

    let tls = shared.script.borrow().tls.clone();
    let is_etcd = shared.script.borrow().etcd.is_some();
    match (first[0], tls) {
        (link::GREETING, _) => {
            observed.read_u8().await?;
            link::hand_over(observed.read_u64().await?, observed.stream.into_std()?);
        }
        (session::GREETING, _) => echo(observed).await?,
        (_, None) => http::serve(observed, shared, index, None).await,
        (_, Some(mut config)) if is_etcd => {
            Arc::make_mut(&mut config).alpn_protocols = vec![b"h2".to_vec()];
            let address = observed.stream.local_addr()?;
            etcd::serve(TlsAcceptor::from(config).accept(observed).await?, shared, address).await;
        }
        (_, Some(config)) => {
            let stream = TlsAcceptor::from(config).accept(observed).await?;
            let leaf = stream.get_ref().1.peer_certificates().map(|chain| chain[0].clone());
            http::serve(stream, shared, index, leaf).await;
        }
    }
    Ok(())
}

async fn echo(mut observed: Observed) -> io::Result<()> {
    observed.read_u8().await?;
    let address = observed.stream.local_addr()?;
    observed.write_all(format!("{address}\n").as_bytes()).await?;
    let (mut reader, mut writer) = tokio::io::split(observed);
    tokio::io::copy(&mut reader, &mut writer).await?;
    Ok(())
}

#[derive(Clone)]
struct Record {
    shared: Arc<Shared>,
    index: usize,
}

impl Record {
    fn ended(&self, ending: Ending) {
        self.shared.seen.lock().unwrap().connections[self.index].ending.get_or_insert(ending);
    }

    fn failed(&self, error: &io::Error) {
        if error.kind() == ErrorKind::ConnectionReset {
            self.ended(Ending::Reset);
        }
    }
}

/// A stream that records how its peer ended it, whatever protocol runs on top.
struct Observed {
    stream: TcpStream,
    record: Record,
}

impl AsyncRead for Observed {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        let poll = Pin::new(&mut self.stream).poll_read(context, buffer);
        let read_nothing = room > 0 && buffer.remaining() == room;
        match &poll {
            Poll::Ready(Ok(())) if read_nothing => self.record.ended(Ending::Fin),
            Poll::Ready(Err(error)) => self.record.failed(error),
            Poll::Ready(Ok(())) | Poll::Pending => {}
        }
        poll
    }
}

impl AsyncWrite for Observed {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(context, bytes);
        if let Poll::Ready(Err(error)) = &poll {
            self.record.failed(error);
        }
        poll
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
