//! An apiserver that passes its probes, but answers discovery with malformed or endless replies.

use std::io;
use std::time::Instant;

use hawser_e2e::{RefusingPort, raise_open_file_limit};
use hawser_rig::{Event, Hawser, Validity, WAIT_TIMEOUT, wait_until};
use serde_json::json;

use crate::raw_backend::{Peer, RawBackend};
use crate::{MIB, Site};

const OPEN_ENDED: &str = "HTTP/1.1 200 OK\r\n\r\n";

/// The one way in which the server lets hawser read the list of servers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Watch,
    Poll,
}

/// Starts hawser and its backend. `list` writes the body for each allowed request for the list.
fn start(
    site: &Site,
    access: Access,
    list: impl Fn(&mut Peer) -> io::Result<()> + Send + Sync + 'static,
) -> (Hawser, RawBackend) {
    let tls = site.pki.ca.server(&["127.0.0.1"], Validity::current()).server_config(None);
    let backend = RawBackend::start(Some(tls), move |peer| {
        loop {
            let request = peer.request()?;
            let is_list = request.contains("/endpointslices");
            let requested =
                if request.contains("watch=true") { Access::Watch } else { Access::Poll };
            if is_list && requested == access {
                peer.send(OPEN_ENDED)?;
                return list(peer);
            }
            let status = if request.contains("resourceVersion") { 403 } else { 200 };
            peer.send(format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n"))?;
        }
    });
    let hawser = site.start(&format!(
        "listen = '127.0.0.1:0'\nbackend = '{}'\nca = 'ca.crt'\ndiscover = true",
        backend.address
    ));
    (hawser, backend)
}

/// Returns a watch event that lists `ports` and has an annotation of `padding` bytes.
fn event(ports: &[RefusingPort], padding: usize) -> String {
    let mut subsets = Vec::new();
    for RefusingPort { address, .. } in ports {
        subsets.push(
            json!({"addresses": [{"ip": address.ip()}], "ports": [{"port": address.port()}]}),
        );
    }
    let metadata = json!({"annotations": {"note": "x".repeat(padding)}});
    format!(
        "{}\n",
        json!({"type": "MODIFIED", "object": {"metadata": metadata, "subsets": subsets}})
    )
}

fn ports(count: usize) -> Vec<RefusingPort> {
    raise_open_file_limit();
    (0..count).map(|_| RefusingPort::on_loopback()).collect()
}

fn wait_for_named(hawser: &Hawser, name: &str) -> Event {
    hawser.wait_for_event(name, 3 * WAIT_TIMEOUT, |event| event.is(name))
}

#[track_caller]
fn assert_list_refused(
    access: Access,
    list: impl Fn(&mut Peer) -> io::Result<()> + Send + Sync + 'static,
    cause: &str,
) {
    let site = Site::new();
    let (hawser, backend) = start(&site, access, list);
    let warning = wait_for_named(&hawser, "discovery_failed");
    assert!(warning.text("reason").contains(cause), "{warning:?}");
    assert!(hawser.events_named("discovered").is_empty());
    hawser.wait_for_state(backend.address, "ready", WAIT_TIMEOUT);
    wait_until("only the probes' connections", WAIT_TIMEOUT, || {
        backend.opened() <= backend.ended() + 2
    });
}

#[test]
fn the_longest_list_is_taken() {
    let site = Site::new();
    let ports = ports(1024);
    let line = event(&ports, MIB - 80_000);
    let (hawser, _backend) = start(&site, Access::Watch, move |peer| peer.send(&line));
    assert_eq!(wait_for_named(&hawser, "discovered").text("servers").split(' ').count(), 1024);
}

#[test]
fn a_list_of_too_many_servers() {
    let ports = ports(1025);
    let line = event(&ports, 0);
    assert_list_refused(Access::Watch, move |peer| peer.send(&line), "limit of 1024 servers");
}

#[test]
fn an_endless_line() {
    assert_list_refused(Access::Watch, |peer| peer.flood(" "), "limit of 1 MiB");
}

#[test]
fn an_endless_body() {
    assert_list_refused(Access::Poll, |peer| peer.flood(" "), "limit of 1 MiB");
}

#[test]
fn a_byte_a_second() {
    assert_list_refused(Access::Poll, |peer| peer.drip("{"), "did not answer in time");
}

#[test]
fn json_nested_without_end() {
    let line = format!("{{\"a\":{}\n", "[".repeat(MIB / 2));
    assert_list_refused(Access::Watch, move |peer| peer.send(&line), "not a list of servers");
}

#[test]
fn a_flood_of_lists_is_taken_ten_a_second() {
    let site = Site::new();
    let ports = ports(2);
    let began = Instant::now();
    let lines = event(&ports[..1], 0) + &event(&ports[1..], 0);
    let (hawser, _backend) = start(&site, Access::Watch, move |peer| peer.flood(&lines));
    wait_until("many lists", WAIT_TIMEOUT, || hawser.events_named("discovered").len() >= 50);
    assert!(began.elapsed().as_secs() >= 4, "{:?}", began.elapsed());
}
