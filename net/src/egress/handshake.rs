//! Asks a proxy for a tunnel. It does no I/O, so the workers and the probes share it.

use std::net::SocketAddr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Protocol, Proxy};
use crate::Address;

const REPLY_BYTES_MAX: usize = 16 * 1024;
const HEADERS_MAX: usize = 64;

// From RFC 1928 and RFC 1929.
const SOCKS: u8 = 5;
const NO_LOGIN: u8 = 0;
const PASSWORD_LOGIN: u8 = 2;
const LOGIN_VERSION: u8 = 1;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

pub struct Handshake {
    proxy: Arc<Proxy>,
    backend: Address,
    awaiting: Awaiting,
    reply: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Awaiting {
    Status,
    Method,
    Login,
    Tunnel,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Receive,
    /// Send this, then receive.
    Send(Vec<u8>),
    /// The tunnel is open, and this many of the last bytes fed are already the backend's.
    Open {
        surplus: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("hung up")]
    Closed,
    #[error("answered in another protocol")]
    Garbled,
    #[error("does not accept our login")]
    Login,
    #[error("does not allow it (status {0})")]
    Forbidden(u16),
    #[error("cannot reach it (status {0})")]
    Unreachable(u16),
    #[error("was refused by it")]
    Refused,
}

impl Refusal {
    /// Whether this says something about the backend rather than the proxy.
    pub fn is_about_the_backend(self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Refused)
    }
}

impl Handshake {
    /// Also returns what to send first.
    pub fn begin(proxy: Arc<Proxy>, backend: Address) -> (Self, Vec<u8>) {
        let (awaiting, greeting) = match (proxy.protocol, &proxy.login) {
            (Protocol::Connect, login) => {
                let login = login.as_ref().map(|login| STANDARD.encode(login.join(&b':')));
                let login = login
                    .map(|login| format!("Proxy-Authorization: Basic {login}\r\n"))
                    .unwrap_or_default();
                (
                    Awaiting::Status,
                    format!("CONNECT {backend} HTTP/1.1\r\nHost: {backend}\r\n{login}\r\n")
                        .into_bytes(),
                )
            }
            (Protocol::Socks5, None) => (Awaiting::Method, vec![SOCKS, 1, NO_LOGIN]),
            (Protocol::Socks5, Some(_)) => {
                (Awaiting::Method, vec![SOCKS, 2, NO_LOGIN, PASSWORD_LOGIN])
            }
        };
        (Self { proxy, backend, awaiting, reply: Vec::new() }, greeting)
    }

    /// Takes what was received. No bytes means that the proxy closed.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<Step, Refusal> {
        if bytes.is_empty() {
            return Err(Refusal::Closed);
        }
        self.reply.extend_from_slice(bytes);
        let step = match (self.awaiting, &self.reply[..]) {
            (Awaiting::Status, reply) => status(reply)?,
            (Awaiting::Tunnel, reply) => tunnel(reply)?,
            (_, [_]) => Step::Receive,
            (Awaiting::Method, [SOCKS, NO_LOGIN]) | (Awaiting::Login, [_, 0]) => self.request(),
            (Awaiting::Method, [SOCKS, PASSWORD_LOGIN]) => self.log_in().ok_or(Refusal::Login)?,
            (Awaiting::Method, [SOCKS, _]) | (Awaiting::Login, [_, _]) => {
                return Err(Refusal::Login);
            }
            _ => return Err(Refusal::Garbled),
        };
        match step {
            Step::Receive if self.reply.len() > REPLY_BYTES_MAX => return Err(Refusal::Garbled),
            Step::Receive => {}
            _ => self.reply.clear(),
        }
        Ok(step)
    }

    fn log_in(&mut self) -> Option<Step> {
        let mut message = vec![LOGIN_VERSION];
        for part in self.proxy.login.as_ref()? {
            message.push(part.len() as u8);
            message.extend(part);
        }
        self.awaiting = Awaiting::Login;
        Some(Step::Send(message))
    }

    fn request(&mut self) -> Step {
        let host = match self.backend {
            Address::Ip(SocketAddr::V4(address)) => [&[IPV4][..], &address.ip().octets()].concat(),
            Address::Ip(SocketAddr::V6(address)) => [&[IPV6][..], &address.ip().octets()].concat(),
            Address::Name(name, _) => [&[NAME, name.len() as u8], name.as_bytes()].concat(),
        };
        self.awaiting = Awaiting::Tunnel;
        Step::Send([&[SOCKS, CONNECT, 0][..], &host, &self.backend.port().to_be_bytes()].concat())
    }
}

fn status(reply: &[u8]) -> Result<Step, Refusal> {
    let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(length) = response.parse(reply).map_err(|_| Refusal::Garbled)?
    else {
        return Ok(Step::Receive);
    };
    match response.code.unwrap_or_default() {
        200..300 => Ok(Step::Open { surplus: reply.len() - length }),
        401 | 407 => Err(Refusal::Login),
        code @ (404 | 500..) => Err(Refusal::Unreachable(code)),
        code => Err(Refusal::Forbidden(code)),
    }
}

fn tunnel(reply: &[u8]) -> Result<Step, Refusal> {
    // Each reply ends with an address and a port, which are of no use to us.
    let length = match *reply {
        [SOCKS, code @ (2 | 7 | 8), ..] => return Err(Refusal::Forbidden(code.into())),
        [SOCKS, 5, ..] => return Err(Refusal::Refused),
        [SOCKS, code @ 1..=255, ..] => return Err(Refusal::Unreachable(code.into())),
        [SOCKS, 0, _, IPV4, ..] => 4 + 4 + 2,
        [SOCKS, 0, _, IPV6, ..] => 4 + 16 + 2,
        [SOCKS, 0, _, NAME, name, ..] => 5 + usize::from(name) + 2,
        [SOCKS, ..] if reply.len() < 5 => return Ok(Step::Receive),
        _ => return Err(Refusal::Garbled),
    };
    Ok(reply.len().checked_sub(length).map_or(Step::Receive, |surplus| Step::Open { surplus }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin(url: &str) -> (Handshake, Vec<u8>) {
        Handshake::begin(Arc::new(Proxy::parse(url).unwrap()), Address::Name("api", 443))
    }

    #[test]
    fn connect_survives_any_split_and_keeps_the_backends_first_bytes() {
        let reply = b"HTTP/1.0 200 OK\r\nVia: x\r\n\r\nhello";
        for split in 1..reply.len() - 5 {
            let (mut handshake, greeting) = begin("http://a:b@proxy");
            assert_eq!(greeting, b"CONNECT api:443 HTTP/1.1\r\nHost: api:443\r\nProxy-Authorization: Basic YTpi\r\n\r\n");
            assert_eq!(handshake.feed(&reply[..split]), Ok(Step::Receive));
            assert_eq!(handshake.feed(&reply[split..]), Ok(Step::Open { surplus: 5 }));
        }
    }

    #[test]
    fn socks_logs_in_and_passes_the_name() {
        let (mut handshake, _) = begin("socks5://a:bc@proxy");
        assert_eq!(handshake.feed(&[5, 2]), Ok(Step::Send(b"\x01\x01a\x02bc".to_vec())));
        assert_eq!(handshake.feed(&[1]), Ok(Step::Receive));
        assert_eq!(
            handshake.feed(&[0]),
            Ok(Step::Send(b"\x05\x01\x00\x03\x03api\x01\xbb".to_vec()))
        );
        assert_eq!(
            handshake.feed(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0, 42]),
            Ok(Step::Open { surplus: 1 })
        );
    }

    #[test]
    fn a_refusal_says_whose_it_is() {
        let refusal = |reply: &[u8]| begin("http://proxy").0.feed(reply).unwrap_err();
        assert_eq!(refusal(b"HTTP/1.1 407 No\r\n\r\n"), Refusal::Login);
        assert!(refusal(b"HTTP/1.1 502 No\r\n\r\n").is_about_the_backend());
        assert_eq!(
            refusal(&[b"HTTP/1.1 200 OK\r\nX: ", &[b'x'; 20_000][..]].concat()),
            Refusal::Garbled
        );
    }

    #[test]
    fn garbage_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (mut handshake, _) = begin("socks5://a:b@proxy");
            for _ in 0..12 {
                let bytes: Vec<_> = (0..random.usize(1..3)).map(|_| random.u8(..6)).collect();
                match handshake.feed(&bytes) {
                    Ok(Step::Open { surplus }) => {
                        assert!(surplus < bytes.len());
                        break;
                    }
                    Err(_) => break,
                    Ok(_) => {}
                }
            }
        }
    }
}
