//! Asks a proxy for a tunnel. It does no I/O, so the workers and the probes share it.

use std::net::SocketAddr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::proxy::{Protocol, Proxy};
use crate::address::Address;

const REPLY_BYTES_MAX: usize = 16 * 1024;
const HEADERS_MAX: usize = 64;

// These codes are defined in RFC 1928 and RFC 1929.
const SOCKS: u8 = 5;
const NO_LOGIN: u8 = 0;
const PASSWORD_LOGIN: u8 = 2;
const LOGIN_VERSION: u8 = 1;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;
const SUCCEEDED: u8 = 0;
const NOT_ALLOWED: u8 = 2;
const CONNECTION_REFUSED: u8 = 5;
const COMMAND_NOT_SUPPORTED: u8 = 7;
const ADDRESS_NOT_SUPPORTED: u8 = 8;

/// The client's side of an HTTP `CONNECT` or SOCKS5 handshake.
pub struct Handshake {
    proxy: Arc<Proxy>,
    backend: Address,
    awaiting: Awaiting,
    reply: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Awaiting {
    HttpStatus,
    SocksMethod,
    SocksLogin,
    SocksTunnel,
}

/// What the caller of a [`Handshake`] does next.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Receive more bytes, and feed them in.
    Receive,
    /// Send this, then receive.
    Send(Vec<u8>),
    /// The tunnel is open.
    Open {
        /// How many bytes at the end of the last feed already came from the backend.
        surplus: usize,
    },
}

/// Why a proxy opened no tunnel. Each message continues a sentence whose subject is the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The proxy closed the connection.
    #[error("hung up")]
    Closed,
    /// The reply is malformed or too long.
    #[error("answered in another protocol")]
    Garbled,
    /// The proxy wants a login, or another one.
    #[error("does not accept our login")]
    Login,
    /// The proxy's policy forbids the tunnel. This holds the HTTP status or the SOCKS5 reply code.
    #[error("does not allow it (status {0})")]
    Forbidden(u16),
    /// The proxy cannot reach the backend. This holds the HTTP status or the SOCKS5 reply code.
    #[error("cannot reach it (status {0})")]
    Unreachable(u16),
    /// The backend refused the proxy's connection.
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
    /// Starts a handshake for a tunnel to `backend`, and returns it with the bytes to send first.
    pub fn begin(proxy: Arc<Proxy>, backend: Address) -> (Self, Vec<u8>) {
        let (awaiting, greeting) = match (proxy.protocol, &proxy.login) {
            (Protocol::Connect, _) => (Awaiting::HttpStatus, http_request(&proxy, backend)),
            (Protocol::Socks5, None) => (Awaiting::SocksMethod, vec![SOCKS, 1, NO_LOGIN]),
            (Protocol::Socks5, Some(_)) => {
                (Awaiting::SocksMethod, vec![SOCKS, 2, NO_LOGIN, PASSWORD_LOGIN])
            }
        };
        (Self { proxy, backend, awaiting, reply: Vec::new() }, greeting)
    }

    /// Takes the bytes that were received. An empty slice means that the proxy closed.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<Step, Refusal> {
        if bytes.is_empty() {
            return Err(Refusal::Closed);
        }
        self.reply.extend_from_slice(bytes);
        let step = match (self.awaiting, &self.reply[..]) {
            (Awaiting::HttpStatus, reply) => parse_http_reply(reply)?,
            (Awaiting::SocksTunnel, reply) => parse_socks_reply(reply)?,
            // The other two replies are two bytes long.
            (_, [_]) => Step::Receive,
            (Awaiting::SocksMethod, [SOCKS, NO_LOGIN]) | (Awaiting::SocksLogin, [_, SUCCEEDED]) => {
                self.request_tunnel()
            }
            (Awaiting::SocksMethod, [SOCKS, PASSWORD_LOGIN]) => {
                self.log_in().ok_or(Refusal::Login)?
            }
            (Awaiting::SocksMethod, [SOCKS, _]) | (Awaiting::SocksLogin, [_, _]) => {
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
        self.awaiting = Awaiting::SocksLogin;
        Some(Step::Send(message))
    }

    fn request_tunnel(&mut self) -> Step {
        let host = match self.backend {
            Address::Ip(SocketAddr::V4(address)) => [&[IPV4][..], &address.ip().octets()].concat(),
            Address::Ip(SocketAddr::V6(address)) => [&[IPV6][..], &address.ip().octets()].concat(),
            Address::Name(name, _) => [&[NAME, name.len() as u8], name.as_bytes()].concat(),
        };
        self.awaiting = Awaiting::SocksTunnel;
        Step::Send([&[SOCKS, CONNECT, 0][..], &host, &self.backend.port().to_be_bytes()].concat())
    }
}

fn http_request(proxy: &Proxy, backend: Address) -> Vec<u8> {
    let mut request = format!("CONNECT {backend} HTTP/1.1\r\nHost: {backend}\r\n");
    if let Some(login) = &proxy.login {
        let encoded = STANDARD.encode(login.join(&b':'));
        request.push_str(&format!("Proxy-Authorization: Basic {encoded}\r\n"));
    }
    request.push_str("\r\n");
    request.into_bytes()
}

fn parse_http_reply(reply: &[u8]) -> Result<Step, Refusal> {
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

fn parse_socks_reply(reply: &[u8]) -> Result<Step, Refusal> {
    // A reply has four fixed bytes, then an address and a port, which are skipped.
    let length = match *reply {
        [SOCKS, code @ (NOT_ALLOWED | COMMAND_NOT_SUPPORTED | ADDRESS_NOT_SUPPORTED), ..] => {
            return Err(Refusal::Forbidden(code.into()));
        }
        [SOCKS, CONNECTION_REFUSED, ..] => return Err(Refusal::Refused),
        [SOCKS, code @ 1..=255, ..] => return Err(Refusal::Unreachable(code.into())),
        [SOCKS, SUCCEEDED, _, IPV4, ..] => 4 + 4 + 2,
        [SOCKS, SUCCEEDED, _, IPV6, ..] => 4 + 16 + 2,
        [SOCKS, SUCCEEDED, _, NAME, name_length, ..] => 4 + 1 + usize::from(name_length) + 2,
        [SOCKS, ..] if reply.len() < 5 => return Ok(Step::Receive),
        _ => return Err(Refusal::Garbled),
    };
    if reply.len() < length {
        return Ok(Step::Receive);
    }
    Ok(Step::Open { surplus: reply.len() - length })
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
