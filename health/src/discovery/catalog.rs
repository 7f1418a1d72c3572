//! Merges all that is known about a service's backends into one list, in this node's order of
//! preference, and decides which server's list to believe. It does no I/O.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use ring::digest::{SHA256, digest};

use super::listing::Listing;
use crate::judge::{Role, Standing, State};
use crate::{Address, Target};

/// How many addresses a service's configured backends may resolve to. This allows each of 1,024
/// names an address in both families.
pub(crate) const RESOLVED_MAX: usize = 2048;

pub(crate) struct Catalog {
    node_name: String,
    configured: Vec<Configured>,
    /// The indexes in `configured` of the entries that have each name, and each address.
    entries_by_name: HashMap<String, Vec<usize>>,
    entries_by_address: HashMap<Address, BTreeSet<usize>>,
    /// How much of [`RESOLVED_MAX`] the entries take together.
    room_taken: usize,
    /// The last good list, from this run or remembered from an earlier one.
    listed: Listing,
    /// Whether `listed` came from a server in this run.
    is_live: bool,
    /// The server that gave the list, as long as it has been up ever since.
    author: Option<Address>,
    /// Servers from the built-in balancer's file, for when no server can be asked.
    seeds: Vec<SocketAddr>,
    /// `listed` and `seeds` again, for the questions that each step asks about every backend.
    listed_names: HashMap<Address, Option<String>>,
    seed_addresses: HashSet<Address>,
}

/// A configured backend, with its last good addresses.
struct Configured {
    target: Target,
    addresses: Vec<Address>,
}

impl Catalog {
    pub(crate) fn new(
        node_name: String,
        targets: &[Target],
        is_proxied: impl Fn(&Target) -> bool,
    ) -> Self {
        let mut configured = Vec::new();
        let mut entries_by_name: HashMap<_, Vec<_>> = HashMap::new();
        let mut entries_by_address: HashMap<_, BTreeSet<_>> = HashMap::new();
        for (index, target) in targets.iter().enumerate() {
            let addresses = match target {
                Target::Address(address) => vec![Address::Ip(*address)],
                Target::Name(name, port) if is_proxied(target) => vec![Address::named(name, *port)],
                Target::Name(..) => Vec::new(),
            };
            if let Some(name) = target.name() {
                entries_by_name.entry(name.to_owned()).or_default().push(index);
            }
            for &address in &addresses {
                entries_by_address.entry(address).or_default().insert(index);
            }
            configured.push(Configured { target: target.clone(), addresses });
        }
        Self {
            node_name,
            room_taken: configured.len(),
            configured,
            entries_by_name,
            entries_by_address,
            listed: Listing::default(),
            is_live: false,
            author: None,
            seeds: Vec::new(),
            listed_names: HashMap::new(),
            seed_addresses: HashSet::new(),
        }
    }

    /// Records a name's addresses. Returns how many are left out because of [`RESOLVED_MAX`].
    pub(crate) fn set_resolved(&mut self, name: &str, ips: &[IpAddr]) -> usize {
        let Some(entries) = self.entries_by_name.get(name) else { return 0 };
        // Every name has room for one address, in whatever order the answers arrive.
        for &index in entries {
            self.room_taken -= self.configured[index].addresses.len().max(1);
        }
        let room = (RESOLVED_MAX.saturating_sub(self.room_taken) / entries.len()).max(1);
        for &index in entries {
            let Configured { target, addresses } = &mut self.configured[index];
            for address in addresses.iter() {
                let Some(owners) = self.entries_by_address.get_mut(address) else { continue };
                owners.remove(&index);
                if owners.is_empty() {
                    self.entries_by_address.remove(address);
                }
            }
            *addresses = ips.iter().map(|&ip| SocketAddr::new(ip, target.port()).into()).collect();
            // A name server shuffles its answers, and the choice must not change with them.
            addresses.sort_by_cached_key(|&address| affinity(&self.node_name, address));
            addresses.truncate(room);
            for &address in addresses.iter() {
                self.entries_by_address.entry(address).or_default().insert(index);
            }
            self.room_taken += addresses.len().max(1);
        }
        ips.len().saturating_sub(room) * entries.len()
    }

    /// Returns the addresses that are in use for a configured name.
    pub(crate) fn addresses_of(&self, name: &str) -> Vec<Address> {
        let entries = self.entries_by_name.get(name).into_iter().flatten();
        entries.flat_map(|&index| &self.configured[index].addresses).copied().collect()
    }

    fn index_members(&mut self) {
        self.seed_addresses = self.seeds.iter().map(|&seed| seed.into()).collect();
        self.listed_names =
            self.listed.servers.iter().map(|&server| (server.into(), None)).collect();
        for (server, name) in &self.listed.names {
            if let Some(known) = self.listed_names.get_mut(&(*server).into()) {
                known.get_or_insert_with(|| name.clone());
            }
        }
    }

    /// Takes a list from an earlier run or configuration, unless a server has given one since.
    pub(crate) fn set_remembered(&mut self, servers: Vec<SocketAddr>) {
        if !self.is_live {
            self.listed.servers = servers;
            self.index_members();
        }
    }

    /// Takes servers from the built-in balancer's file. The file may be old, so it is ignored while
    /// there is a live list and a server on that list is up.
    pub(crate) fn set_seeds(&mut self, servers: Vec<SocketAddr>, standings: &[Standing]) {
        let is_needed = !self.is_live || !self.has_member_up(standings);
        if is_needed && !servers.is_empty() {
            self.seeds = servers;
            self.index_members();
        }
    }

    /// Takes a list unless it is empty or stale, and returns whether it did. `from` is the server
    /// that gave it, or `None` for a list that the paired service has already accepted.
    pub(crate) fn offer(
        &mut self,
        from: Option<Address>,
        mut listing: Listing,
        standings: &[Standing],
    ) -> bool {
        let is_stale = from.is_some_and(|from| self.is_stale(from, &listing, standings));
        if is_stale || listing.servers.is_empty() {
            return false;
        }
        listing.servers.sort();
        listing.servers.dedup();
        self.listed = listing;
        self.is_live = true;
        self.author = from;
        self.seeds.clear();
        self.index_members();
        true
    }

    /// A server that has left the cluster can stay up and keep giving its last list, so an older
    /// list does not replace a newer one. Versions do start again when etcd is restored, but a
    /// restore takes the current list's author down, after which any member's list is taken.
    fn is_stale(&self, from: Address, listing: &Listing, standings: &[Standing]) -> bool {
        if !self.is_live {
            return false;
        }
        if !self.is_member(from) {
            return self.has_member_up(standings) && listing.version <= self.listed.version;
        }
        let has_other_author = self.author.is_some_and(|author| author != from);
        has_other_author && listing.version.is_some() && listing.version < self.listed.version
    }

    /// Forgets the list's author once that server is no longer up.
    pub(crate) fn note_standings(&mut self, standings: &[Standing]) {
        let is_author_up = standings
            .iter()
            .any(|standing| Some(standing.backend) == self.author && is_up(standing));
        if !is_author_up {
            self.author = None;
        }
    }

    pub(crate) fn listed(&self) -> &[SocketAddr] {
        &self.listed.servers
    }

    /// Returns the configured or listed name that this host resolved to `address`.
    pub(crate) fn name_of(&self, address: Address) -> Option<&str> {
        let Address::Ip(_) = address else { return None };
        let mut entries = self.entries_by_address.get(&address).into_iter().flatten();
        let configured = entries.find_map(|&index| self.configured[index].target.name());
        configured.or_else(|| self.listed_names.get(&address)?.as_deref())
    }

    /// While there is no list at all, every configured backend counts as a member.
    pub(crate) fn is_member(&self, address: Address) -> bool {
        self.members().next().is_none() || self.is_listed_or_seed(address)
    }

    fn is_listed_or_seed(&self, address: Address) -> bool {
        self.listed_names.contains_key(&address) || self.seed_addresses.contains(&address)
    }

    pub(crate) fn is_configured(&self, address: Address) -> bool {
        self.entries_by_address.contains_key(&address)
    }

    /// Whether the address is one of [`Self::backends`].
    pub(crate) fn contains(&self, address: Address) -> bool {
        self.is_configured(address) || self.is_listed_or_seed(address)
    }

    /// Every backend, in this node's order of preference.
    pub(crate) fn backends(&self) -> Vec<(Address, Role)> {
        let configured = self.configured.iter().flat_map(|entry| &entry.addresses).copied();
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

    /// Says why a backend is known, in the word that `status` shows.
    pub(crate) fn source_of(&self, address: Address) -> &'static str {
        if self.listed_names.contains_key(&address) {
            if self.is_live { "discovered" } else { "remembered" }
        } else if self.seed_addresses.contains(&address) {
            "built-in"
        } else if !self.is_configured(address) {
            "removed"
        } else if self.is_member(address) {
            "configured"
        } else {
            "fallback"
        }
    }

    fn has_member_up(&self, standings: &[Standing]) -> bool {
        standings.iter().any(|standing| is_up(standing) && self.is_member(standing.backend))
    }
}

fn is_up(standing: &Standing) -> bool {
    matches!(standing.state, State::Ready | State::Recovering | State::Suspect)
}

/// The key in whose order a node prefers backends. It is a rendezvous hash, so a fleet spreads
/// evenly, and adding or removing a backend moves only that backend's share. The host is compared
/// before the port, so that all of a node's services prefer the same server.
pub fn affinity(node_name: &str, backend: Address) -> impl Ord + use<> {
    affinity_hashes(node_name, backend)
}

/// The two uniform hashes that [`affinity`] compares: that of the host, and that of host and port.
pub fn affinity_hashes(node_name: &str, backend: Address) -> (u64, u64) {
    let hash = |key: String| {
        let digest = digest(&SHA256, key.as_bytes());
        digest.as_ref().first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
    };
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
        let mut ips: Vec<_> = (0..6_000_u32).map(|n| IpAddr::from(n.to_be_bytes())).collect();
        assert_eq!(catalog.set_resolved("a.test", &ips[..3_000]), 3_000 - (RESOLVED_MAX - 1));
        assert_eq!(catalog.set_resolved("b.test", &ips[3_000..]), 2_999);
        let chosen = catalog.backends();
        assert_eq!(chosen.len(), RESOLVED_MAX);
        ips[..3_000].reverse();
        catalog.set_resolved("a.test", &ips[..3_000]);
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
