//! The JSON in which servers list each other. Go writes an empty list as `null`.

use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;

use super::listing::{Listing, is_dialable};

/// The fields of an EndpointSlice and of an Endpoints. The Status in a watch's error has none of
/// them, and parses too.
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

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum FormatError {
    #[error("its answer is not a list of servers")]
    Malformed,
    #[error("the watch ended with an error")]
    ErrorEvent,
}

/// Parses an EndpointSlice or an Endpoints.
pub(super) fn object(json: &[u8]) -> Result<Listing, FormatError> {
    serde_json::from_slice(json).map(listing).map_err(|_| FormatError::Malformed)
}

/// Parses one event of a watch. Returns `None` for an event that carries no list.
pub(super) fn event(json: &[u8]) -> Result<Option<Listing>, FormatError> {
    let event: Event = serde_json::from_slice(json).map_err(|_| FormatError::Malformed)?;
    match event.r#type.as_str() {
        "ADDED" | "MODIFIED" => Ok(Some(listing(event.object))),
        "ERROR" => Err(FormatError::ErrorEvent),
        _ => Ok(None),
    }
}

/// Parses a supervisor's answer to `/apiservers`.
pub(super) fn apiservers(json: &[u8]) -> Result<Listing, FormatError> {
    let servers: Option<Vec<String>> =
        serde_json::from_slice(json).map_err(|_| FormatError::Malformed)?;
    let servers = servers
        .iter()
        .flatten()
        .filter_map(|server| server.parse().ok())
        .filter(is_dialable)
        .collect();
    Ok(Listing { servers, ..Listing::default() })
}

fn listing(object: Object) -> Listing {
    let mut slice_ips = Vec::new();
    for endpoint in object.endpoints.unwrap_or_default() {
        // In Kubernetes, an endpoint that does not say whether it is ready counts as ready.
        let is_ready = endpoint.conditions.and_then(|conditions| conditions.ready).unwrap_or(true);
        if is_ready {
            slice_ips.extend(endpoint.addresses.unwrap_or_default());
        }
    }
    let mut servers = on_https_port(slice_ips, object.ports);
    for subset in object.subsets.unwrap_or_default() {
        let ips = subset.addresses.into_iter().flatten().map(|address| address.ip);
        servers.extend(on_https_port(ips, subset.ports));
    }
    let version = object.metadata.and_then(|metadata| metadata.resource_version?.parse().ok());
    Listing { servers, version, ..Listing::default() }
}

/// Joins each IP address to the port named `https`, or to the first port if none has that name.
fn on_https_port(
    ips: impl IntoIterator<Item = String>,
    ports: Option<Vec<Port>>,
) -> Vec<SocketAddr> {
    let ports = ports.unwrap_or_default();
    let https = ports.iter().find(|port| port.name.as_deref() == Some("https")).or(ports.first());
    let Some(port) = https.and_then(|https| https.port) else { return Vec::new() };
    ips.into_iter()
        .filter_map(|ip| ip.parse::<IpAddr>().ok())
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
