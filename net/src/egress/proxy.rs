//! An egress proxy, as its URL describes it.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use http::Uri;
use percent_encoding::percent_decode_str;

use crate::target::Target;

/// SOCKS5 has one byte for the length of the user, and one for that of the password.
const LOGIN_BYTES_MAX: usize = 255;

/// An HTTP or SOCKS5 proxy. Neither `Debug` nor `Display` shows its login.
#[derive(PartialEq, Eq)]
pub struct Proxy {
    pub(super) protocol: Protocol,
    target: Target,
    /// The user and the password, after percent-decoding.
    pub(super) login: Option<[Vec<u8>; 2]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Connect,
    Socks5,
}

/// How a backend is reached, both by probes and by relayed connections.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DialTarget {
    /// The address of the backend or of its proxy. It is `None` until the proxy's name resolves.
    pub dial: Option<SocketAddr>,
    /// The proxy to ask for a tunnel, or `None` if the backend is dialled directly.
    pub proxy: Option<Arc<Proxy>>,
}

/// What is wrong with a proxy's URL. It never quotes the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub(super) enum UrlError {
    #[error(
        "is not a URL; write it as http://USER:PASSWORD@HOST:PORT, with special characters percent-encoded"
    )]
    Malformed,
    #[error("has a scheme that hawser cannot use; give an http:// or socks5:// proxy")]
    UnsupportedScheme,
    #[error(
        "has a user or password over {LOGIN_BYTES_MAX} bytes, which SOCKS5 cannot carry; use a shorter one"
    )]
    LoginTooLong,
}

impl Proxy {
    /// Where the proxy listens.
    pub fn target(&self) -> &Target {
        &self.target
    }

    pub(super) fn parse(url: &str) -> Result<Self, UrlError> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let uri: Uri = url.parse().map_err(|_| UrlError::Malformed)?;
        let (protocol, default_port) = match uri.scheme_str().map(str::to_lowercase).as_deref() {
            Some("http") => (Protocol::Connect, 80),
            Some("socks5" | "socks5h") => (Protocol::Socks5, 1080),
            _ => return Err(UrlError::UnsupportedScheme),
        };
        let authority = uri.authority().ok_or(UrlError::Malformed)?.as_str();
        // An unescaped `/`, `?` or `#` in a password would turn its first part into the host.
        if url.matches('@').count() != authority.matches('@').count() {
            return Err(UrlError::Malformed);
        }
        let (login, host) = match authority.rsplit_once('@') {
            Some((login, host)) => (Some(parse_login(login)), host),
            None => (None, authority),
        };
        let target = match host.parse() {
            Ok(target) => target,
            Err(_) => format!("{host}:{default_port}").parse().map_err(|_| UrlError::Malformed)?,
        };
        let is_login_too_long = login.iter().flatten().any(|part| part.len() > LOGIN_BYTES_MAX);
        if protocol == Protocol::Socks5 && is_login_too_long {
            return Err(UrlError::LoginTooLong);
        }
        Ok(Self { protocol, target, login })
    }
}

fn parse_login(login: &str) -> [Vec<u8>; 2] {
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    [percent_decode_str(user).collect(), percent_decode_str(password).collect()]
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the proxy {}", self.target)
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
