//! A backend as it is configured: `HOST:PORT`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::str::FromStr;

use rustls_pki_types::DnsName;

/// The port to which [`is_local`] looks up a route. Any port other than 0 would do.
const DISCARD_PORT: u16 = 9;

/// A host and a port, before any name is resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// An IP address and a port.
    Address(SocketAddr),
    /// A DNS name in lower case, and a port.
    Name(String, u16),
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if let Ok(address) = text.parse() {
            return Ok(Self::Address(address));
        }
        if text.contains("://") {
            return Err("it is a URL; give HOST:PORT without the scheme");
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, _)) if host.contains(':') && !host.starts_with('[') => {
                return Err("an IPv6 address needs brackets and a port; write it as [::1]:6443");
            }
            Some(parts) if !text.ends_with(']') => parts,
            None if text.parse::<u16>().is_ok() => {
                return Err("it has no host; write it as HOST:PORT");
            }
            _ => return Err("it has no port; write it as HOST:PORT"),
        };
        let port = port
            .parse()
            .map_err(|_| "its port is not a number up to 65535; write it as HOST:PORT")?;
        if DnsName::try_from(host).is_err() {
            return Err("its host is neither an IP address nor a DNS name; write it as HOST:PORT");
        }
        Ok(Self::Name(host.to_ascii_lowercase(), port))
    }
}

impl Target {
    /// The TCP port.
    pub fn port(&self) -> u16 {
        match self {
            Self::Address(address) => address.port(),
            Self::Name(_, port) => *port,
        }
    }

    /// Whether dialling this target would arrive at `listener` on this host. `localhost` stands
    /// for both loopback addresses, and other names are not resolved.
    pub fn reaches(&self, listener: SocketAddr) -> bool {
        let localhost: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        match self {
            Self::Address(address) => reaches(*address, listener),
            Self::Name(name, port) => {
                name == "localhost"
                    && localhost.iter().any(|&ip| reaches((ip, *port).into(), listener))
            }
        }
    }

    /// Whether the host is `host`, which is a lower-case name or an IP address without brackets.
    pub fn has_host(&self, host: &str) -> bool {
        match self {
            Self::Address(address) => host.parse() == Ok(address.ip()),
            Self::Name(name, _) => name == host,
        }
    }

    /// Returns the DNS name, or `None` for an IP address.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Address(_) => None,
            Self::Name(name, _) => Some(name),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name, port) => write!(f, "{name}:{port}"),
        }
    }
}

/// Whether dialling `backend` would arrive at `listener` on this host, and so loop.
pub fn reaches(backend: SocketAddr, listener: SocketAddr) -> bool {
    let dialled = backend.ip().to_canonical();
    let bound = listener.ip().to_canonical();
    if backend.port() != listener.port() || dialled.is_ipv4() != bound.is_ipv4() {
        return false;
    }
    dialled == bound
        || (dialled.is_unspecified() && bound.is_loopback())
        || (bound.is_unspecified() && is_local(dialled, bound))
}

/// Whether `ip` belongs to this host. Connecting a UDP socket looks up the route and sends nothing.
/// Binding to `ip` would prove nothing, because a host that is set up for a floating address lets
/// a socket bind to any address.
fn is_local(ip: IpAddr, unspecified: IpAddr) -> bool {
    let source = UdpSocket::bind((unspecified, 0)).and_then(|socket| {
        socket.connect((ip, DISCARD_PORT))?;
        socket.local_addr()
    });
    ip.is_loopback() || source.is_ok_and(|source| source.ip() == ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_names_are_parsed() {
        for text in ["10.0.0.1:6443", "[fd00::1]:6443", "api.example:443", "my_host:1"] {
            assert_eq!(text.parse::<Target>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, cause) in [
            ("https://a:1", "URL"),
            ("fd00::1:6443", "brackets"),
            ("[::1]", "no port"),
            ("host", "no port"),
            ("host:70000", "port is not"),
            ("10.0.0.256:1", "neither"),
            (":6443", "neither"),
        ] {
            assert!(text.parse::<Target>().unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn our_own_listeners_are_recognised() {
        let loops = |backend: &str, listener: &str| {
            reaches(backend.parse().unwrap(), listener.parse().unwrap())
        };
        assert!(loops("127.0.0.1:1", "127.0.0.1:1") && loops("127.0.0.5:1", "0.0.0.0:1"));
        assert!(loops("[::ffff:127.0.0.1]:1", "127.0.0.1:1") && loops("0.0.0.0:1", "127.0.0.1:1"));
        assert!(!loops("127.0.0.1:2", "127.0.0.1:1") && !loops("127.0.0.2:1", "127.0.0.1:1"));
        assert!(!loops("[::1]:1", "0.0.0.0:1"));
    }
}
