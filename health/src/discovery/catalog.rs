//! Puts what is known of a service's backends together into one list, in this node's order, and
//! decides whose word counts (rule 8). It is pure.

use std::net::{IpAddr, SocketAddr};

use ring::digest::{SHA256, digest};

use super::{Address, Listing, RESOLVED_MAX, Target};
use crate::judge::{Role, Standing, State};

pub(crate) struct Catalog {
    node_name: String,
    /// Each with its last good addresses.
    configured: Vec<(Target, Vec<Address>)>,
    /// The last good list, from this run or remembered from an earlier one.
    listed: Listing,
    is_live: bool,
    /// The server that gave the list, while it has been up ever since.
    author: Option<Address>,
    /// From the built-in balancer's file, for when no server can be asked.
    seeds: Vec<SocketAddr>,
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
        let configured = targets.iter().map(|target| (target.clone(), known(target))).collect();
        Self {
            node_name,
            configured,
            listed: Listing::default(),
            is_live: false,
            author: None,
            seeds: Vec::new(),
        }
    }

    /// Returns how many addresses are left out for want of room.
    pub(crate) fn set_resolved(&mut self, resolved: &str, ips: &[IpAddr]) -> usize {
        let is_it = |target: &Target| target.name() == Some(resolved);
        let others = self.configured.iter().filter(|(target, _)| !is_it(target));
        // Every name has room for one, whatever the order of the answers.
        let taken: usize = others.map(|(_, addresses)| addresses.len().max(1)).sum();
        let entries = self.configured.iter().filter(|(target, _)| is_it(target)).count();
        let room = (RESOLVED_MAX.saturating_sub(taken) / entries.max(1)).max(1);
        for (target, addresses) in self.configured.iter_mut().filter(|(target, _)| is_it(target)) {
            *addresses = ips.iter().map(|&ip| SocketAddr::new(ip, target.port()).into()).collect();
            // A name server shuffles its answers, and the choice must not change with them.
            addresses.sort_by_cached_key(|&address| affinity(&self.node_name, address));
            addresses.truncate(room);
        }
        ips.len().saturating_sub(room) * entries
    }

    pub(crate) fn set_remembered(&mut self, servers: Vec<SocketAddr>) {
        if !self.is_live {
            self.listed.servers = servers;
        }
    }

    /// The file may be old, so it never overrules a list from servers that are still there.
    pub(crate) fn set_seeds(&mut self, servers: Vec<SocketAddr>, standings: &[Standing]) {
        let is_needed = !self.is_live || !self.has_member_up(standings);
        if is_needed && !servers.is_empty() {
            self.seeds = servers;
        }
    }

    /// Returns whether the list is taken. `from` is nothing if it has been vetted elsewhere.
    ///
    /// A server that has left the cluster can stay up and go on giving its last list, so an older
    /// list never replaces a newer one. Versions do start again when etcd is restored, but that
    /// takes the author down.
    pub(crate) fn offer(
        &mut self,
        from: Option<Address>,
        listing: Listing,
        standings: &[Standing],
    ) -> bool {
        let is_stale = from.is_some_and(|from| match self.is_live {
            false => false,
            true if !self.is_member(from) => {
                self.has_member_up(standings) && listing.version <= self.listed.version
            }
            true => {
                self.author.is_some_and(|author| author != from)
                    && listing.version.is_some()
                    && listing.version < self.listed.version
            }
        });
        if is_stale || listing.servers.is_empty() {
            return false;
        }
        (self.listed, self.is_live, self.author) = (listing, true, from);
        self.listed.servers.sort();
        self.listed.servers.dedup();
        self.seeds.clear();
        true
    }

    pub(crate) fn note_standings(&mut self, standings: &[Standing]) {
        self.author.take_if(|&mut author| {
            !standings.iter().any(|standing| standing.backend == author && is_up(standing))
        });
    }

    pub(crate) fn listed(&self) -> &[SocketAddr] {
        &self.listed.servers
    }

    /// The name that resolved to an address.
    pub(crate) fn name_of(&self, address: Address) -> Option<String> {
        let configured = self.configured.iter().find(|(target, addresses)| {
            target.name().is_some()
                && matches!(address, Address::Ip(_))
                && addresses.contains(&address)
        });
        let listed = || {
            self.listed
                .names
                .iter()
                .find(|&&(listed, _)| address == listed.into())
                .map(|(_, name)| name.as_str())
        };
        configured.and_then(|(target, _)| target.name()).or_else(listed).map(str::to_owned)
    }

    /// With no list at all, the configured backends are all that there is.
    pub(crate) fn is_member(&self, address: Address) -> bool {
        self.members().next().is_none() || self.members().any(|member| address == member.into())
    }

    pub(crate) fn backends(&self) -> Vec<(Address, Role)> {
        let configured = self.configured.iter().flat_map(|(_, addresses)| addresses).copied();
        let role = |address| if self.is_member(address) { Role::Member } else { Role::Fallback };
        let mut backends: Vec<_> = configured
            .chain(self.members().map(Address::from))
            .map(|address| (address, role(address)))
            .collect();
        backends.sort_by_cached_key(|&(address, _)| affinity(&self.node_name, address));
        backends.dedup();
        backends
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = SocketAddr> {
        self.listed.servers.iter().chain(&self.seeds).copied()
    }

    pub(crate) fn source_of(&self, address: Address) -> &'static str {
        let is_in = |servers: &[SocketAddr]| servers.iter().any(|&server| address == server.into());
        match self.configured.iter().any(|(_, addresses)| addresses.contains(&address)) {
            _ if is_in(&self.listed.servers) => {
                if self.is_live {
                    "discovered"
                } else {
                    "remembered"
                }
            }
            _ if is_in(&self.seeds) => "built-in",
            true if self.is_member(address) => "configured",
            true => "fallback",
            false => "removed",
        }
    }

    fn has_member_up(&self, standings: &[Standing]) -> bool {
        standings.iter().any(|standing| is_up(standing) && self.is_member(standing.backend))
    }
}

fn is_up(standing: &Standing) -> bool {
    matches!(standing.state, State::Ready | State::Recovering | State::Suspect)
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
    use std::time::Duration;

    use super::*;

    const VIP: u8 = 100;

    fn server(host: u8) -> SocketAddr {
        ([10, 0, 0, host], 6443).into()
    }

    fn listing(hosts: &[u8], version: u64) -> Listing {
        Listing {
            servers: hosts.iter().map(|&host| server(host)).collect(),
            version: Some(version),
            ..Listing::default()
        }
    }

    fn ready(hosts: &[u8]) -> Vec<Standing> {
        let standing = |&host| Standing {
            backend: server(host).into(),
            state: State::Ready,
            rank: 0,
            usable: true,
            evictions: 0,
            round_trip: Duration::ZERO,
            reachable_since: None,
        };
        hosts.iter().map(standing).collect()
    }

    fn behind_a_vip() -> Catalog {
        Catalog::new("node".to_owned(), &[Target::Address(server(VIP))], |_| false)
    }

    fn offer(catalog: &mut Catalog, from: u8, listing: Listing, up: &[u8]) -> bool {
        catalog.note_standings(&ready(up));
        catalog.offer(Some(server(from).into()), listing, &ready(up))
    }

    #[test]
    fn a_configured_address_outside_the_list_is_kept_as_a_fallback() {
        let mut catalog = behind_a_vip();
        assert_eq!(catalog.backends(), [(server(VIP).into(), Role::Member)]);
        assert!(offer(&mut catalog, VIP, listing(&[1], 5), &[VIP]));
        assert!(!offer(&mut catalog, 1, listing(&[], 6), &[1]), "an empty list removes nothing");
        let backends = catalog.backends();
        assert!(
            backends.contains(&(server(VIP).into(), Role::Fallback))
                && backends.contains(&(server(1).into(), Role::Member))
        );
    }

    #[test]
    fn an_older_list_counts_only_once_the_newer_ones_servers_are_gone() {
        let mut catalog = behind_a_vip();
        assert!(offer(&mut catalog, 1, listing(&[1, 2], 20), &[1, 2]));
        assert!(!offer(&mut catalog, 2, listing(&[1, 2, 3], 10), &[1, 2]));
        assert!(!offer(&mut catalog, VIP, listing(&[VIP], 10), &[2, VIP]));
        assert!(offer(&mut catalog, 2, listing(&[2], 3), &[2]), "etcd was restored");
        assert!(offer(&mut catalog, VIP, listing(&[4], 1), &[VIP]), "every member is gone");
    }

    #[test]
    fn the_built_in_balancers_file_helps_only_while_no_listed_server_is_up() {
        let mut catalog = behind_a_vip();
        catalog.set_remembered(vec![server(1)]);
        catalog.set_seeds(vec![server(2)], &ready(&[1]));
        assert_eq!(catalog.backends().len(), 3);
        assert!(offer(&mut catalog, 1, listing(&[1], 1), &[1]));
        catalog.set_seeds(vec![server(3)], &ready(&[1]));
        assert_eq!(catalog.backends().len(), 2);
        catalog.set_seeds(vec![server(4)], &[]);
        assert!(catalog.is_member(server(4).into()));
    }

    #[test]
    fn names_with_too_many_addresses_share_the_room_and_keep_their_choice() {
        let targets = ["a.test:1", "b.test:1"].map(|target| target.parse().unwrap());
        let mut catalog = Catalog::new("node".to_owned(), &targets, |_| false);
        let mut ips: Vec<_> = (0..2_000_u32).map(|n| IpAddr::from(n.to_be_bytes())).collect();
        assert_eq!(catalog.set_resolved("a.test", &ips[..1_000]), 1_000 - (RESOLVED_MAX - 1));
        assert_eq!(catalog.set_resolved("b.test", &ips[1_000..]), 999);
        let chosen = catalog.backends();
        assert_eq!(chosen.len(), RESOLVED_MAX);
        ips[..1_000].reverse();
        catalog.set_resolved("a.test", &ips[..1_000]);
        assert_eq!(catalog.backends(), chosen);
    }

    #[test]
    fn a_fleet_spreads_evenly_and_only_a_lost_servers_share_moves() {
        let favourite = |node: usize, hosts: &[u8], port: u16| {
            let key = |&host: &u8| {
                affinity(&format!("node-{node}"), SocketAddr::new(server(host).ip(), port).into())
            };
            hosts.iter().copied().min_by_key(key).unwrap()
        };
        let on_first = (0..3_000).filter(|&node| favourite(node, &[1, 2, 3], 6443) == 1).count();
        assert!((900..1_100).contains(&on_first), "{on_first}");
        for node in 0..200 {
            let before = favourite(node, &[1, 2, 3], 6443);
            assert_eq!(before, favourite(node, &[3, 2, 1], 9345), "ports and order do not matter");
            assert!(before == 1 || before == favourite(node, &[2, 3], 6443));
        }
    }
}
