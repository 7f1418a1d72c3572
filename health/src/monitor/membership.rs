//! Which backends a service has now, and how each is reached.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Instant;

use tokio::sync::watch;
use tracing::{info, warn};

use super::channel::send_if_changed;
use super::settings::Settings;
use crate::Address;
use crate::discovery::dns::ResolveError;
use crate::discovery::{Catalog, DiscoveryPeer, Listing, RESOLVED_MAX, StoredList};
use crate::egress::DialTarget;
use crate::judge::Standing;
use crate::text::printable;
use crate::transport::{AddressOrigin, Router};

/// Applies what DNS and discovery report to the catalog and the router, and logs it.
pub(super) struct Membership {
    service: String,
    has_discovery: bool,
    catalog: Catalog,
    router: Rc<Router>,
    /// The names that this host resolves, in order.
    names: Vec<String>,
    /// The last answer for each name.
    resolved: BTreeMap<String, Vec<IpAddr>>,
    /// Why each name that has never resolved has not.
    unresolved: BTreeMap<String, String>,
    /// When a server last gave or confirmed the list.
    listed_at: Option<Instant>,
    /// The accepted list, for the task that saves it.
    lists: watch::Sender<StoredList>,
    /// The backends and their states, for the task that fetches the list.
    peers: watch::Sender<Vec<DiscoveryPeer>>,
}

impl Membership {
    pub(super) fn new(settings: &Settings, router: Rc<Router>) -> Self {
        let catalog = Catalog::new(settings.node_name.clone(), &settings.backends, |target| {
            router.is_proxied(target)
        });
        Self {
            service: settings.service.clone(),
            has_discovery: settings.discovery.is_some(),
            catalog,
            names: router.names(),
            router,
            resolved: BTreeMap::new(),
            unresolved: BTreeMap::new(),
            listed_at: None,
            lists: watch::Sender::default(),
            peers: watch::Sender::default(),
        }
    }

    pub(super) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub(super) fn router(&self) -> &Router {
        &self.router
    }

    pub(super) fn resolved(&self) -> &BTreeMap<String, Vec<IpAddr>> {
        &self.resolved
    }

    pub(super) fn dial_target(&self, backend: Address) -> DialTarget {
        self.router.dial_target(backend, AddressOrigin::of(self.catalog.name_of(backend)))
    }

    pub(super) fn listed_at(&self) -> Option<Instant> {
        self.listed_at
    }

    pub(super) fn names_to_resolve(&self) -> Vec<String> {
        self.names.clone()
    }

    pub(super) fn unresolved_names(&self) -> Vec<String> {
        let mut names = self.names_to_resolve();
        names.retain(|name| !self.resolved.contains_key(name));
        names
    }

    /// Whether a name has yet to get its first answer or error.
    pub(super) fn is_resolving(&self) -> bool {
        self.names.len() > self.resolved.len() + self.unresolved.len()
    }

    /// A name that has never resolved, and why.
    pub(super) fn first_unresolved(&self) -> Option<(&str, &str)> {
        self.unresolved.first_key_value().map(|(name, reason)| (name.as_str(), reason.as_str()))
    }

    pub(super) fn resolved_names(&self) -> Vec<(String, Vec<IpAddr>)> {
        self.resolved.clone().into_iter().collect()
    }

    pub(super) fn subscribe_to_lists(&self) -> watch::Receiver<StoredList> {
        self.lists.subscribe()
    }

    pub(super) fn subscribe_to_peers(&self) -> watch::Receiver<Vec<DiscoveryPeer>> {
        self.peers.subscribe()
    }

    /// Starts from what an earlier process had learnt, so that no backend seems to have gone.
    pub(super) fn restore(
        &mut self,
        resolved: Vec<(String, Vec<IpAddr>)>,
        members: Vec<SocketAddr>,
    ) {
        self.resolved = resolved.into_iter().collect();
        self.resolved.retain(|name, _| self.names.binary_search(name).is_ok());
        for (name, addresses) in &self.resolved {
            self.catalog.set_resolved(name, addresses);
            self.router.set_resolved(name, addresses);
        }
        if self.has_discovery {
            self.catalog.set_remembered(members);
        }
    }

    /// Starts from what was learnt under the previous settings. `members` are those of its members
    /// that still apply.
    pub(super) fn continue_from(&mut self, previous: &Self, members: Vec<SocketAddr>) {
        self.listed_at = previous.listed_at;
        self.restore(previous.resolved_names(), members);
    }

    /// Returns whether the backends may have changed.
    pub(super) fn on_resolved(
        &mut self,
        name: String,
        result: Result<Vec<IpAddr>, ResolveError>,
    ) -> bool {
        let service = &self.service;
        let addresses = match result {
            Ok(addresses) => addresses,
            Err(error) => {
                let reason = printable(&error.to_string());
                warn!(
                    event = "dns_failed",
                    service,
                    name,
                    reason,
                    "cannot resolve {name}: {reason}; its last addresses stay in use"
                );
                if !self.resolved.contains_key(&name) {
                    self.unresolved.insert(name, reason);
                }
                return false;
            }
        };
        let before = self.catalog.addresses_of(&name);
        let left_out = self.catalog.set_resolved(&name, &addresses);
        let has_changed = self.catalog.addresses_of(&name) != before;
        let has_count_changed = self.resolved.get(&name).map(Vec::len) != Some(addresses.len());
        if left_out > 0 && has_count_changed {
            let reason =
                format!("a service's backends may resolve to at most {RESOLVED_MAX} addresses");
            warn!(
                event = "dns_failed",
                service, name, reason, "{left_out} addresses of {name} are not used: {reason}"
            );
        }
        self.router.set_resolved(&name, &addresses);
        self.unresolved.remove(&name);
        self.resolved.insert(name, addresses);
        has_changed
    }

    /// Offers a list to the catalog. Returns whether the list of servers has changed.
    pub(super) fn on_listed(
        &mut self,
        now: Instant,
        from: Option<Address>,
        listing: Listing,
        standings: &[Standing],
    ) -> bool {
        let etcd_cluster = listing.etcd_cluster;
        if !self.catalog.offer(from, listing, standings) {
            return false;
        }
        self.listed_at = Some(now);
        let list = StoredList { servers: self.catalog.listed().to_vec(), etcd_cluster };
        if !send_if_changed(&self.lists, list) {
            return false;
        }
        let servers: Vec<_> = self.catalog.listed().iter().map(ToString::to_string).collect();
        let servers = servers.join(" ");
        info!(event = "discovered", service = self.service, servers, "the servers are {servers}");
        true
    }

    pub(super) fn on_remembered(&mut self, servers: Vec<SocketAddr>) {
        self.catalog.set_remembered(servers);
    }

    pub(super) fn on_seeded(&mut self, servers: Vec<SocketAddr>, standings: &[Standing]) {
        self.catalog.set_seeds(servers, standings);
    }

    pub(super) fn on_standings(&mut self, standings: &[Standing]) {
        self.catalog.note_standings(standings);
    }

    /// Tells the task that fetches the list which backends it can ask.
    pub(super) fn publish_peers(&self, standings: &[Standing], foreign: &BTreeSet<Address>) {
        let own = standings.iter().filter(|standing| !foreign.contains(&standing.backend));
        let peers = own.map(|standing| DiscoveryPeer {
            address: standing.backend,
            name: self.catalog.name_of(standing.backend).map(str::to_owned),
            state: standing.state,
            is_member: self.catalog.is_member(standing.backend),
        });
        send_if_changed(&self.peers, peers.collect());
    }
}
