//! Asks an etcd member for the client addresses of the cluster's voting members.

use std::net::SocketAddr;

use futures_util::future::try_join_all;
use hyper::Uri;

use super::dns;
use super::error::ListError;
use super::listing::{LISTED_MAX, Listing, is_dialable};
use crate::probe::{Connection, EtcdClusterId, etcd};
use crate::{Address, Target};

pub(super) async fn fetch(connection: &mut Connection) -> Result<Listing, ListError> {
    let response = etcd::member_list(connection).await??;
    let voters = response.members.iter().filter(|member| !member.is_learner);
    let targets = voters.flat_map(|member| &member.client_urls).filter_map(|url| parse_url(url));
    let etcd_cluster = response.header.map(|header| EtcdClusterId(header.cluster_id));
    let mut listing = Listing { etcd_cluster, ..Listing::default() };
    let mut lookups = Vec::new();
    // One more than the limit is enough for the caller to refuse the list.
    for target in targets.take(LISTED_MAX + 1) {
        match target {
            Target::Address(address) => listing.servers.push(address),
            Target::Name(name, port) => lookups.push(resolve(name, port)),
        }
    }
    // The whole list fails with one name, because leaving a member out would drain that member.
    for (address, name) in try_join_all(lookups).await?.into_iter().flatten() {
        listing.servers.push(address);
        listing.names.push((address, name));
    }
    // A loopback address in the list is of use only if the member that was asked is on this host.
    let is_local =
        matches!(connection.endpoint().address, Address::Ip(asked) if asked.ip().is_loopback());
    listing
        .servers
        .retain(|server| is_dialable(server) && (is_local || !server.ip().is_loopback()));
    Ok(listing)
}

async fn resolve(name: String, port: u16) -> Result<Vec<(SocketAddr, String)>, ListError> {
    match dns::resolve(&name).await {
        Ok(ips) => {
            Ok(ips.into_iter().map(|ip| (SocketAddr::new(ip, port), name.clone())).collect())
        }
        Err(error) => Err(ListError::Unresolved { name, error }),
    }
}

fn parse_url(url: &str) -> Option<Target> {
    let url: Uri = url.parse().ok()?;
    url.authority()?.as_str().parse().ok()
}
