//! The JSON in which servers list each other. Go writes an empty list as `null`.

use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;

use super::Listing;

/// An EndpointSlice or an Endpoints, or the Status of a watch's error.
#[derive(Deserialize)]
struct Object {
    metadata: Option<Metadata>,
    endpoints: Option<Vec<SliceEndpoint>>,
    ports: Option<Vec<Port>>,
    subsets: Option<Vec<Subset>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: Option<String>,
}

#[derive(Deserialize)]
struct SliceEndpoint {
    addresses: Option<Vec<String>>,
    conditions: Option<Conditions>,
}

#[derive(Deserialize)]
struct Conditions {
    ready: Option<bool>,
}

#[derive(Deserialize)]
struct Subset {
    addresses: Option<Vec<SubsetAddress>>,
    ports: Option<Vec<Port>>,
}

#[derive(Deserialize)]
struct SubsetAddress {
    ip: String,
}

#[derive(Deserialize)]
struct Port {
    name: Option<String>,
    port: Option<u16>,
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Object,
}

const MALFORMED: &str = "its answer is not a list of servers";

pub(super) fn object(json: &[u8]) -> Result<Listing, &'static str> {
    serde_json::from_slice(json).map(listing).map_err(|_| MALFORMED)
}

/// Nothing for an event that carries no list.
pub(super) fn event(json: &[u8]) -> Result<Option<Listing>, &'static str> {
    let event: Event = serde_json::from_slice(json).map_err(|_| MALFORMED)?;
    match &*event.r#type {
        "ADDED" | "MODIFIED" => Ok(Some(listing(event.object))),
        "ERROR" => Err("the watch ended with an error"),
        _ => Ok(None),
    }
}

/// The supervisor's `/apiservers`.
pub(super) fn apiservers(json: &[u8]) -> Result<Listing, &'static str> {
    let servers: Option<Vec<String>> = serde_json::from_slice(json).map_err(|_| MALFORMED)?;
    let servers = servers
        .iter()
        .flatten()
        .filter_map(|server| server.parse().ok())
        .filter(is_dialable)
        .collect();
    Ok(Listing { servers, ..Listing::default() })
}

pub(super) fn is_dialable(server: &SocketAddr) -> bool {
    server.port() != 0 && !server.ip().is_unspecified() && !server.ip().is_multicast()
}

fn listing(object: Object) -> Listing {
    let is_ready = |endpoint: &SliceEndpoint| {
        endpoint.conditions.as_ref().and_then(|conditions| conditions.ready) != Some(false)
    };
    let sliced = object
        .endpoints
        .into_iter()
        .flatten()
        .filter(is_ready)
        .flat_map(|endpoint| endpoint.addresses.unwrap_or_default());
    let mut servers = on_port(sliced, object.ports);
    for Subset { addresses, ports } in object.subsets.into_iter().flatten() {
        servers.extend(on_port(addresses.into_iter().flatten().map(|address| address.ip), ports));
    }
    let version = object.metadata.and_then(|metadata| metadata.resource_version?.parse().ok());
    Listing { servers, names: Vec::new(), version }
}

fn on_port(ips: impl Iterator<Item = String>, ports: Option<Vec<Port>>) -> Vec<SocketAddr> {
    let https =
        ports.into_iter().flatten().min_by_key(|port| port.name.as_deref() != Some("https"));
    let Some(port) = https.and_then(|https| https.port) else { return Vec::new() };
    ips.filter_map(|ip| ip.parse::<IpAddr>().ok())
        .map(|ip| SocketAddr::new(ip, port))
        .filter(is_dialable)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(listing: Listing) -> Vec<String> {
        listing.servers.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_slice_lists_what_is_ready_or_does_not_say() {
        let slice = br#"{"metadata":{"resourceVersion":"7"},"ports":[{"name":"x","port":1},{"name":"https","port":6443}],
            "endpoints":[{"addresses":["fd00::1"]},{"addresses":["fd00::2"],"conditions":{"ready":false}},
            {"addresses":["fd00::3","::"],"conditions":{"ready":true}}]}"#;
        let listing = object(slice).unwrap();
        assert_eq!(listing.version, Some(7));
        assert_eq!(servers(listing), ["[fd00::1]:6443", "[fd00::3]:6443"]);
    }

    #[test]
    fn a_deleted_object_is_no_list() {
        let endpoints =
            r#"{"subsets":[{"addresses":[{"ip":"10.0.0.1"}],"ports":[{"port":6443}]}]}"#;
        let on = |kind| event(format!(r#"{{"type":"{kind}","object":{endpoints}}}"#).as_bytes());
        assert_eq!(servers(on("ADDED").unwrap().unwrap()), ["10.0.0.1:6443"]);
        assert_eq!(on("DELETED"), Ok(None));
        assert!(on("ERROR").is_err());
    }

    #[test]
    fn null_is_empty_and_anything_else_is_an_error() {
        assert!(servers(apiservers(b"null").unwrap()).is_empty());
        assert!(servers(object(br#"{"endpoints":null,"ports":null}"#).unwrap()).is_empty());
        assert!(apiservers(b"<html>").is_err() && object(&[b'['; 100_000]).is_err());
    }
}
