//! Puts what is known of a service's backends together into one list, in this node's order.

use std::net::{IpAddr, SocketAddr};

use ring::digest::{SHA256, digest};

use super::{Address, Target};
use crate::judge::Role;

const BACKENDS_MAX: usize = 256;

pub(crate) struct Catalog {
    node_name: String,
    /// Each with its last good addresses.
    configured: Vec<(Target, Vec<Address>)>,
}

impl Catalog {
    pub(crate) fn new(
        node_name: String,
        targets: &[Target],
        is_proxied: impl Fn(&Target) -> bool,
    ) -> Self {
        let known = |target: &Target| match target {
            Target::Address(address) => vec![Address::Ip(*address)],
            Target::Name(name, port) if is_proxied(target) => vec![Address::named(name, *port)],
            Target::Name(..) => Vec::new(),
        };
        Self {
            node_name,
            configured: targets.iter().map(|target| (target.clone(), known(target))).collect(),
        }
    }

    pub(crate) fn set_resolved(&mut self, resolved: &str, ips: &[IpAddr]) {
        for (target, addresses) in &mut self.configured {
            if let Target::Name(name, port) = target
                && name == resolved
            {
                *addresses = ips.iter().map(|&ip| SocketAddr::new(ip, *port).into()).collect();
            }
        }
    }

    /// The configured name behind an address.
    pub(crate) fn name_of(&self, address: Address) -> Option<String> {
        self.configured.iter().find_map(|(target, addresses)| match target {
            Target::Name(name, _) if addresses.contains(&address) => Some(name.clone()),
            _ => None,
        })
    }

    pub(crate) fn backends(&self) -> Vec<(Address, Role)> {
        let configured = self.configured.iter().flat_map(|(_, addresses)| addresses);
        let mut backends: Vec<_> = configured.map(|&address| (address, Role::Member)).collect();
        backends.sort_by_cached_key(|&(address, _)| affinity(&self.node_name, address));
        backends.dedup_by_key(|&mut (address, _)| address);
        backends.truncate(BACKENDS_MAX);
        backends
    }
}

/// A node prefers backends in the order of this key (a rendezvous hash), so a fleet spreads evenly
/// and a backend's coming or going moves only its own share. The host decides before the port, so
/// that a node's services agree on a server.
pub fn affinity(node_name: &str, backend: Address) -> impl Ord + use<> {
    let hash = |key: String| digest(&SHA256, key.as_bytes()).as_ref().first_chunk::<8>().copied();
    (hash(format!("{node_name}/{}", backend.host())), hash(format!("{node_name}/{backend}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn favourite(node: usize, hosts: &[u8], port: u16) -> String {
        let targets: Vec<_> =
            hosts.iter().map(|&host| Target::Address(([10, 0, 0, host], port).into())).collect();
        Catalog::new(format!("node-{node}"), &targets, |_| false).backends()[0].0.host()
    }

    #[test]
    fn a_fleet_spreads_evenly_and_only_a_lost_servers_share_moves() {
        let first = "10.0.0.1";
        let on_first =
            (0..3_000).filter(|&node| favourite(node, &[1, 2, 3], 6443) == first).count();
        assert!((900..1_100).contains(&on_first), "{on_first}");
        for node in 0..200 {
            let before = favourite(node, &[1, 2, 3], 6443);
            assert_eq!(before, favourite(node, &[3, 2, 1], 9345), "ports and order do not matter");
            assert!(before == first || before == favourite(node, &[2, 3], 6443));
        }
    }
}
