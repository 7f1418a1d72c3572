//! The hosts file. A line or a word that cannot be understood is skipped, and the rest still counts.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Default)]
pub(super) struct Hosts(HashMap<String, Vec<IpAddr>>);

impl Hosts {
    pub(super) fn parse(text: &str) -> Self {
        let mut names: HashMap<_, Vec<_>> = HashMap::new();
        for line in text.lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            let Some(address) = words.next().and_then(parse_address) else { continue };
            for name in words {
                names.entry(canonical(name)).or_default().push(address);
            }
        }
        for addresses in names.values_mut() {
            addresses.sort_unstable();
            addresses.dedup();
        }
        Self(names)
    }

    /// `localhost` and the names under it are never sent to a name server (RFC 6761). They have the
    /// loopback address of each family for which the file gives none.
    pub(super) fn addresses_of(&self, name: &str) -> Option<Vec<IpAddr>> {
        let name = canonical(name);
        let listed = self.0.get(&name).cloned();
        if name != "localhost" && !name.ends_with(".localhost") {
            return listed;
        }
        let mut addresses = listed.unwrap_or_default();
        if !addresses.iter().any(IpAddr::is_ipv4) {
            addresses.insert(0, Ipv4Addr::LOCALHOST.into());
        }
        if !addresses.iter().any(IpAddr::is_ipv6) {
            addresses.push(Ipv6Addr::LOCALHOST.into());
        }
        Some(addresses)
    }
}

/// A backend's address has no zone, so one that can be reached only with its zone is of no use.
fn parse_address(word: &str) -> Option<IpAddr> {
    let Some((address, _zone)) = word.split_once('%') else {
        return word.parse().ok().map(|address: IpAddr| address.to_canonical());
    };
    let address: Ipv6Addr = address.parse().ok()?;
    if address.is_unicast_link_local() { None } else { Some(address.into()) }
}

fn canonical(name: &str) -> String {
    name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_lines_and_words_cost_no_other_name() {
        let hosts = Hosts::parse(
            "not an address\r\n\
             10.0.0.1\tK3S_Server  caf\u{fffd} a..b second# third\r\n\
             10.0.0.9\n\
             127.0.0.2 web.localhost\n\
             fe80::1%lo0 localhost dual\n\
             fd00::1%eth0 dual\n\
             ::ffff:10.0.0.2 dual.\n\
             10.0.0.2 dual\n\
             #10.0.0.3 dual",
        );
        for (name, expected) in [
            ("k3s_server", "10.0.0.1"),
            ("second.", "10.0.0.1"),
            ("third", ""),
            ("dual", "10.0.0.2 fd00::1"),
            ("localhost", "127.0.0.1 ::1"),
            ("web.localhost", "127.0.0.2 ::1"),
            ("address", ""),
        ] {
            let found = hosts.addresses_of(name).unwrap_or_default();
            let found: Vec<_> = found.iter().map(ToString::to_string).collect();
            assert_eq!(found.join(" "), expected, "{name}");
        }
    }
}
