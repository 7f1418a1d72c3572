//! Which backends are reached through a proxy, by the rules that Go applies to the same variables.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::proxy::Proxy;
use crate::target::Target;

/// The proxy that `HTTPS_PROXY` names, and the exceptions that `NO_PROXY` lists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Egress {
    proxy: Arc<Proxy>,
    no_proxy: String,
}

impl Egress {
    /// Reads both variables, in upper or lower case, through `variable`. Returns `None` if no proxy
    /// is set. An error never quotes the URL, which may hold a password.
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

    /// The proxy itself.
    pub fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    /// The proxy, for a `DialTarget` or a `Handshake` to keep.
    pub fn shared_proxy(&self) -> Arc<Proxy> {
        Arc::clone(&self.proxy)
    }

    /// Whether `target` is reached through the proxy. A loopback target never is.
    pub fn applies_to(&self, target: &Target) -> bool {
        let is_loopback = match target {
            Target::Address(address) => address.ip().to_canonical().is_loopback(),
            Target::Name(name, _) => name == "localhost",
        };
        !is_loopback && !self.no_proxy.split(',').any(|entry| exempts(entry.trim(), target))
    }
}

/// Whether one entry of `NO_PROXY` covers `target`. An entry is `*`, a CIDR block, or an address or
/// domain with an optional port.
fn exempts(entry: &str, target: &Target) -> bool {
    if entry == "*" {
        return true;
    }
    match target {
        Target::Address(address) => {
            entry.parse::<IpNet>().is_ok_and(|network| network.contains(&address.ip()))
                || entry.trim_matches(['[', ']']).parse::<IpAddr>() == Ok(address.ip())
                || entry.parse() == Ok(*address)
        }
        Target::Name(name, port) => {
            let without_port = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
            is_in_domain(name, without_port.trim_start_matches('*'))
        }
    }
}

/// A domain with a leading dot covers only its subdomains. One without covers itself too.
fn is_in_domain(name: &str, domain: &str) -> bool {
    if domain.is_empty() {
        return false;
    }
    let Some(prefix) = name.strip_suffix(domain) else { return false };
    prefix.is_empty() || prefix.ends_with('.') || domain.starts_with('.')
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
