//! A blocking HTTPS client that owns exactly one connection and never replaces it.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, ServerName};
use serde_json::Value;
use tokio::runtime::{self, Runtime};
use tokio_rustls::TlsConnector;

use crate::{Host, WAIT_TIMEOUT};

pub struct Https {
    sender: SendRequest<String>,
    runtime: Runtime,
    timeout: Duration,
    authority: SocketAddr,
    certificate: CertificateDer<'static>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.is_success(), "{self:?}");
        serde_json::from_str(&self.body).expect("a JSON body")
    }
}

impl Https {
    /// Connects from inside `host`. The handshake and each later request time out after
    /// [`WAIT_TIMEOUT`].
    pub fn connect(host: &Host, address: SocketAddr, tls: &Arc<ClientConfig>) -> io::Result<Self> {
        Self::over(
            host.enter(|| TcpStream::connect_timeout(&address, WAIT_TIMEOUT))?,
            tls,
            WAIT_TIMEOUT,
        )
    }

    /// Performs the TLS handshake on `socket`. The handshake and each later request time out after
    /// `timeout`.
    pub fn over(socket: TcpStream, tls: &Arc<ClientConfig>, timeout: Duration) -> io::Result<Self> {
        let authority = socket.peer_addr()?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let (sender, certificate) = block_on_with_timeout(&runtime, timeout, async {
            let socket = tokio::net::TcpStream::from_std(socket)?;
            let name = ServerName::from(authority.ip());
            let stream = TlsConnector::from(Arc::clone(tls)).connect(name, socket).await?;
            let chain = stream.get_ref().1.peer_certificates().expect("a verified server");
            let certificate = chain[0].clone();
            let (sender, connection) =
                http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
            tokio::spawn(connection);
            Ok((sender, certificate))
        })?;
        Ok(Self { sender, runtime, timeout, authority, certificate })
    }

    /// Each server has its own certificate, so this identifies the server behind a proxy.
    pub fn server_certificate(&self) -> &CertificateDer<'static> {
        &self.certificate
    }

    pub fn get(&mut self, path: &str) -> io::Result<Reply> {
        self.request("GET", path, None)
    }

    /// The body of a `PATCH` is sent as a merge patch.
    pub fn request(&mut self, method: &str, path: &str, body: Option<&Value>) -> io::Result<Reply> {
        let (head, body) = self.send(method, path, body)?.into_parts();
        Ok(Reply { status: head.status.as_u16(), body: self.read_body(body)? })
    }

    /// Sends a GET and returns once the head of a successful response has come.
    pub fn begin(mut self, path: &str) -> io::Result<InFlight> {
        let (head, body) = self.send("GET", path, None)?.into_parts();
        if !head.status.is_success() {
            return Err(io::Error::other(format!("{}: {}", head.status, self.read_body(body)?)));
        }
        Ok(InFlight { body, connection: self })
    }

    fn send(
        &mut self,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> io::Result<Response<Incoming>> {
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("host", self.authority.to_string())
            .header("content-type", content_type)
            .body(body.map(Value::to_string).unwrap_or_default())
            .expect("a valid request");
        block_on_with_timeout(&self.runtime, self.timeout, async {
            self.sender.ready().await.map_err(io::Error::other)?;
            self.sender.send_request(request).await.map_err(io::Error::other)
        })
    }

    fn read_body(&self, body: Incoming) -> io::Result<String> {
        block_on_with_timeout(&self.runtime, self.timeout, async {
            let bytes = body.collect().await.map_err(io::Error::other)?.to_bytes();
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        })
    }
}

/// A response whose body is still to come, such as a watch.
pub struct InFlight {
    body: Incoming,
    connection: Https,
}

impl InFlight {
    pub fn server_certificate(&self) -> &CertificateDer<'static> {
        self.connection.server_certificate()
    }

    /// Waits for the whole body. Fails with `TimedOut` if the body neither ends nor is reset.
    pub fn finish(self) -> io::Result<String> {
        self.connection.read_body(self.body)
    }
}

fn block_on_with_timeout<T>(
    runtime: &Runtime,
    timeout: Duration,
    step: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    runtime.block_on(async { tokio::time::timeout(timeout, step).await? })
}
