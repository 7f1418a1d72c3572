//! Asks an etcd member for the client addresses of the cluster's voting members.

use std::net::SocketAddr;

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
    // One more than the limit is enough for the caller to refuse the list.
    for target in targets.take(LISTED_MAX + 1) {
        match target {
            Target::Address(address) => listing.servers.push(address),
            Target::Name(name, port) => {
                // The whole list fails, because leaving a member out would drain that member.
                let resolved = match dns::resolve(&name).await {
                    Ok(resolved) => resolved,
                    Err(error) => return Err(ListError::Unresolved { name, error }),
                };
                for ip in resolved.addresses {
                    let address = SocketAddr::new(ip, port);
                    listing.servers.push(address);
                    listing.names.push((address, name.clone()));
                }
            }
        }
    }
    // A loopback address in the list is of use only if the member that was asked is on this host.
    let is_local =
        matches!(connection.endpoint().address, Address::Ip(asked) if asked.ip().is_loopback());
    listing
        .servers
        .retain(|server| is_dialable(server) && (is_local || !server.ip().is_loopback()));
    Ok(listing)
}

fn parse_url(url: &str) -> Option<Target> {
    let url: Uri = url.parse().ok()?;
    url.authority()?.as_str().parse().ok()
}
