//! Egress proxies, chosen by the variables that Go programs use.

mod handshake;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

pub use self::handshake::{Handshake, Refusal, Step};
use crate::Target;

/// SOCKS5 has one byte for the length of each.
const LOGIN_BYTES_MAX: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Egress {
    proxy: Arc<Proxy>,
    no_proxy: String,
}

/// Neither `Debug` nor `Display` shows its login.
#[derive(PartialEq, Eq)]
pub struct Proxy {
    protocol: Protocol,
    target: Target,
    login: Option<[Vec<u8>; 2]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Connect,
    Socks5,
}

/// How a backend is reached, by probes and by data alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DialTarget {
    /// The backend or its proxy. Nothing while the proxy's name has not resolved.
    pub dial: Option<SocketAddr>,
    pub proxy: Option<Arc<Proxy>>,
}

impl Egress {
    /// Nothing if no proxy is set. An error never quotes the URL, which may hold a password.
    pub fn from_variables(
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, String> {
        let either_case = |name: &str| {
            let values = [variable(name), variable(&name.to_lowercase())];
            values.into_iter().flatten().find(|value| !value.trim().is_empty())
        };
        let Some(url) = either_case("HTTPS_PROXY") else { return Ok(None) };
        let proxy = Proxy::parse(url.trim()).map_err(|problem| format!("HTTPS_PROXY {problem}"))?;
        let no_proxy = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
        Ok(Some(Self { proxy: Arc::new(proxy), no_proxy }))
    }

    pub fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    /// The proxy, for a [`DialTarget`] or a [`Handshake`] to keep.
    pub fn shared_proxy(&self) -> Arc<Proxy> {
        Arc::clone(&self.proxy)
    }

    pub fn applies_to(&self, target: &Target) -> bool {
        let is_loopback = match target {
            Target::Address(address) => address.ip().to_canonical().is_loopback(),
            Target::Name(name, _) => name == "localhost",
        };
        !is_loopback && !self.no_proxy.split(',').any(|entry| exempts(entry.trim(), target))
    }
}

/// One entry of `NO_PROXY`: `*`, a CIDR, or an address or domain with an optional port.
fn exempts(entry: &str, target: &Target) -> bool {
    match target {
        _ if entry == "*" => true,
        Target::Address(address) => {
            entry.parse::<IpNet>().is_ok_and(|network| network.contains(&address.ip()))
                || entry.trim_matches(['[', ']']).parse::<IpAddr>() == Ok(address.ip())
                || entry.parse() == Ok(*address)
        }
        Target::Name(name, port) => {
            let domain =
                entry.strip_suffix(&format!(":{port}")).unwrap_or(entry).trim_start_matches('*');
            match name.strip_suffix(domain) {
                _ if domain.is_empty() => false,
                Some(rest) => rest.is_empty() || rest.ends_with('.') || domain.starts_with('.'),
                None => false,
            }
        }
    }
}

impl Proxy {
    /// Where the proxy listens.
    pub fn target(&self) -> &Target {
        &self.target
    }

    fn parse(url: &str) -> Result<Self, &'static str> {
        const MALFORMED: &str = "is not a URL; write it as http://USER:PASSWORD@HOST:PORT, with special characters percent-encoded";
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let uri: Uri = url.parse().map_err(|_| MALFORMED)?;
        let (protocol, usual_port) = match uri.scheme_str().map(str::to_lowercase).as_deref() {
            Some("http") => (Protocol::Connect, 80),
            Some("socks5" | "socks5h") => (Protocol::Socks5, 1080),
            _ => {
                return Err(
                    "has a scheme that hawser cannot use; give an http:// or socks5:// proxy",
                );
            }
        };
        let authority = uri.authority().ok_or(MALFORMED)?.as_str();
        // An unescaped `/`, `?` or `#` in a password would turn its first part into the host.
        if url.matches('@').count() != authority.matches('@').count() {
            return Err(MALFORMED);
        }
        let (login, host) = authority
            .rsplit_once('@')
            .map_or((None, authority), |(login, host)| (Some(login), host));
        let target = host
            .parse()
            .or_else(|_| format!("{host}:{usual_port}").parse())
            .map_err(|_| MALFORMED)?;
        let login = login.map(|login| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            [user, password].map(|part| percent_decode_str(part).collect::<Vec<_>>())
        });
        if protocol == Protocol::Socks5
            && login.iter().flatten().any(|part| part.len() > LOGIN_BYTES_MAX)
        {
            return Err(
                "has a user or password over 255 bytes, which SOCKS5 cannot carry; use a shorter one",
            );
        }
        Ok(Self { protocol, target, login })
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn egress(url: &str, no_proxy: &str) -> Result<Egress, String> {
        let variable = |name: &str| match name {
            "https_proxy" => Some(url.to_owned()),
            "NO_PROXY" => Some(no_proxy.to_owned()),
            _ => None,
        };
        Egress::from_variables(variable).map(Option::unwrap)
    }

    #[test]
    fn no_proxy_follows_gos_rules() {
        let egress = egress(
            "proxy",
            "10.0.0.0/8, Corp.example,.sub.example,192.0.2.1:6443,fd00::/8,,a.test:1",
        )
        .unwrap();
        let is_proxied = |target: &str| egress.applies_to(&target.parse().unwrap());
        for direct in [
            "10.1.2.3:1",
            "[fd00::1]:1",
            "corp.example:1",
            "a.corp.example:1",
            "a.sub.example:1",
            "192.0.2.1:6443",
            "127.0.0.9:1",
            "localhost:1",
            "a.test:1",
        ] {
            assert!(!is_proxied(direct), "{direct}");
        }
        for proxied in
            ["11.0.0.1:1", "notcorp.example:1", "sub.example:1", "192.0.2.1:9345", "a.test:2"]
        {
            assert!(is_proxied(proxied), "{proxied}");
        }
    }

    #[test]
    fn a_url_is_understood_and_its_login_never_shown() {
        let parsed = egress("socks5://me:hunter%402@[fd00::1]/", "").unwrap();
        assert_eq!(parsed.proxy.login, Some([b"me".to_vec(), b"hunter@2".to_vec()]));
        assert_eq!(parsed.proxy.to_string(), "the proxy [fd00::1]:1080");
        assert!(!format!("{parsed:?}").contains("hunter"));
        for url in [
            "ftp://me:hunter2@host",
            "http://me:hunter 2@host",
            "http://hunter:2/x@host",
            "https://hunter@host",
        ] {
            assert!(!egress(url, "").unwrap_err().contains("hunter"), "{url}");
        }
    }
}
