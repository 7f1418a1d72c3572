//! Applies `--backup` and `--weight` to the addresses that a service has now.

use std::collections::HashMap;

use hawser_health::{ResolvedNames, affinity_hashes};
use hawser_net::{Address, Target};

use crate::config::Placement;

/// What the configuration says about one backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Preference {
    pub(crate) is_backup: bool,
    pub(crate) weight: u16,
    /// The backend's place in this node's affinity order.
    pub(crate) position: usize,
}

impl Default for Preference {
    fn default() -> Self {
        Self { is_backup: false, weight: 1, position: usize::MAX }
    }
}

/// Returns the preference of each of `backends`, which must be in unweighted affinity order.
/// `configured` are the service's configured backends.
pub(crate) fn preferences(
    placement: &Placement,
    configured: &[Target],
    node_name: &str,
    backends: &[Address],
    names: &ResolvedNames,
) -> Vec<Preference> {
    let entries = Entries { names, ignores_ports: placement.ignores_ports };
    let mut roles = Vec::new();
    // An address that is configured as such stays a primary, whatever a backup's name resolves to.
    if !placement.ignores_ports {
        let addresses = configured.iter().filter(|target| target.name().is_none());
        roles.extend(addresses.map(|target| (target, false)));
    }
    roles.extend(placement.backups.iter().map(|target| (target, true)));
    let is_backup = entries.by_address(roles);
    let weights = placement.weights.iter().map(|entry| (&entry.backend, entry.weight));
    let weights = entries.by_address(weights.collect());

    let mut preferences = Vec::with_capacity(backends.len());
    for (position, &backend) in backends.iter().enumerate() {
        let key = entries.key(backend);
        preferences.push(Preference {
            is_backup: is_backup.get(&key) == Some(&true),
            weight: weights.get(&key).copied().unwrap_or(1),
            position,
        });
    }
    if preferences.iter().any(|preference| preference.weight != preferences[0].weight) {
        reorder_by_weight(node_name, backends, &mut preferences);
    }
    preferences
}

struct Entries<'a> {
    names: &'a ResolvedNames,
    ignores_ports: bool,
}

impl Entries<'_> {
    /// An entry for an address overrides one for a name, and otherwise a later one an earlier one.
    fn by_address<T: Copy>(&self, mut entries: Vec<(&Target, T)>) -> HashMap<Address, T> {
        entries.sort_by_key(|(target, _)| target.name().is_none());
        let mut values = HashMap::new();
        for (target, value) in entries {
            for address in self.addresses_of(target) {
                values.insert(self.key(address), value);
            }
        }
        values
    }

    fn addresses_of(&self, target: &Target) -> Vec<Address> {
        match target {
            Target::Address(address) => vec![Address::Ip(*address)],
            Target::Name(name, port) => match self.names.get(name) {
                Some(ips) => ips.iter().map(|&ip| Address::Ip((ip, *port).into())).collect(),
                // If an egress proxy resolves the name, the name itself is the backend.
                None => vec![Address::named(name, *port)],
            },
        }
    }

    fn key(&self, backend: Address) -> Address {
        if self.ignores_ports { backend.with_port(0) } else { backend }
    }
}

/// Sets the positions by a weighted rendezvous hash. Like the unweighted one, it chooses a host
/// first and then a port. A host has the weight of its heaviest backend.
fn reorder_by_weight(node_name: &str, backends: &[Address], preferences: &mut [Preference]) {
    let mut host_weights = HashMap::new();
    for (backend, preference) in backends.iter().zip(&*preferences) {
        let weight = host_weights.entry(backend.with_port(0)).or_insert(0);
        *weight = preference.weight.max(*weight);
    }
    let mut order: Vec<usize> = (0..backends.len()).collect();
    order.sort_by_cached_key(|&index| {
        let backend = backends[index];
        let (of_host, of_port) = affinity_hashes(node_name, backend);
        let host_weight = host_weights[&backend.with_port(0)];
        (score(of_host, host_weight), of_host, score(of_port, preferences[index].weight))
    });
    for (position, index) in order.into_iter().enumerate() {
        preferences[index].position = position;
    }
}

/// Turns a uniform hash into an exponential variable whose rate is the weight. The chance that one
/// such variable is the least of several is in proportion to its rate. Equal weights keep the order
/// of their hashes.
fn score(hash: u64, weight: u16) -> u64 {
    let uniform = (hash >> 11) as f64 / (1_u64 << 53) as f64;
    let exponential = (-uniform).ln_1p().abs() / f64::from(weight);
    // The bits of a float that is not negative sort as its value does.
    exponential.to_bits()
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use hawser_health::affinity;

    use super::*;
    use crate::config::{Balance, Weight};

    fn address(text: &str) -> Address {
        text.parse::<SocketAddr>().unwrap().into()
    }

    fn placement(backups: &[&str], weights: &[(&str, u16)]) -> Placement {
        let weight =
            |&(backend, weight): &(&str, u16)| Weight { backend: backend.parse().unwrap(), weight };
        Placement {
            balance: Balance::Affinity,
            backups: backups.iter().map(|backup| backup.parse().unwrap()).collect(),
            weights: weights.iter().map(weight).collect(),
            ignores_ports: false,
        }
    }

    /// Returns the order in which a node prefers the backends, without and with their weights.
    fn orders(node: usize, weights: &[(&str, u16)]) -> (Vec<Address>, Vec<Address>) {
        let node = format!("node-{node}");
        let mut plain: Vec<_> = weights.iter().map(|(backend, _)| address(backend)).collect();
        plain.sort_by_key(|&backend| affinity(&node, backend));
        let found =
            preferences(&placement(&[], weights), &[], &node, &plain, &ResolvedNames::new());
        let mut weighted = plain.clone();
        for (&backend, preference) in plain.iter().zip(found) {
            weighted[preference.position] = backend;
        }
        (plain, weighted)
    }

    #[test]
    fn a_fleet_divides_by_weight_among_hosts_and_among_the_ports_of_one() {
        for backends in
            [["10.0.0.1:1", "10.0.0.2:1", "10.0.0.3:1"], ["[::1]:1", "[::1]:2", "[::1]:3"]]
        {
            let weights = [(backends[0], 1), (backends[1], 3), (backends[2], 6)];
            let firsts: Vec<_> = (0..5_000).map(|node| orders(node, &weights).1[0]).collect();
            for (backend, weight) in weights {
                let nodes = firsts.iter().filter(|&&first| first == address(backend)).count();
                let ideal = 500 * usize::from(weight);
                assert!(nodes.abs_diff(ideal) <= ideal / 10, "{backend} has {nodes}");
            }
        }
    }

    #[test]
    fn a_fleet_divides_by_weight_among_a_hundred_backends() {
        let backends: Vec<_> = (0..100).map(|host| address(&format!("10.0.0.{host}:1"))).collect();
        let weight_of = |host: usize| 1 + (host % 3) as u16;
        // Hashing 200,000 names would take too long, and a hash is as good as a random number.
        let mut hash = 0_u64;
        let mut nodes = vec![0_usize; backends.len()];
        for _ in 0..199_000 {
            let mut draw = |host| {
                hash = hash.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                score(hash, weight_of(host))
            };
            nodes[(0..100).min_by_key(|&host| draw(host)).unwrap()] += 1;
        }
        for (host, nodes) in nodes.into_iter().enumerate() {
            let ideal = 1_000 * usize::from(weight_of(host));
            assert!(nodes.abs_diff(ideal) <= ideal / 10, "{} has {nodes}", backends[host]);
        }
    }

    #[test]
    fn a_weight_moves_only_its_own_backend_in_the_released_order() {
        let with_weight = |weight| {
            [("10.0.0.1:1", 1), ("10.0.0.1:2", 1), ("10.0.0.2:1", 1), ("10.0.0.3:1", weight)]
        };
        for node in 0..500 {
            let (plain, weighted) = orders(node, &with_weight(1));
            assert_eq!(plain, weighted);
            let (mut plain, mut weighted) = orders(node, &with_weight(5));
            for order in [&mut plain, &mut weighted] {
                order.retain(|&backend| backend != address("10.0.0.3:1"));
            }
            assert_eq!(plain, weighted);
        }
    }

    #[test]
    fn a_name_stands_for_its_addresses_unless_one_has_an_entry_of_its_own() {
        let ips = [1, 2, 3].map(|host| [10, 0, 0, host].into());
        let names = ResolvedNames::from([("far.test".to_owned(), ips.to_vec())]);
        let mut placement =
            placement(&["far.test:1", "proxied.test:1"], &[("10.0.0.2:1", 7), ("far.test:1", 2)]);
        let mut backends =
            ["10.0.0.1:1", "10.0.0.2:1", "10.0.0.3:1", "10.0.0.1:2"].map(address).to_vec();
        backends.push(Address::named("proxied.test", 1));
        let found = |placement: &Placement| -> Vec<_> {
            let configured = ["10.0.0.3:1".parse().unwrap()];
            let found = preferences(placement, &configured, "node", &backends, &names);
            found.iter().map(|found| (found.is_backup, found.weight)).collect()
        };

        assert_eq!(found(&placement), [(true, 2), (true, 7), (false, 2), (false, 1), (true, 1)]);
        placement.ignores_ports = true;
        assert_eq!(found(&placement)[3], (true, 2));
    }
}
