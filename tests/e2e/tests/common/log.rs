//! Waits for events in hawser's log.

use std::net::SocketAddr;

use hawser_rig::{Event, Hawser, PATIENCE};

/// Returns the address on which the service most recently began to listen.
#[track_caller]
pub(crate) fn listen_address(hawser: &Hawser, service: &str) -> SocketAddr {
    let is_it = |event: &Event| event.is("listening") && event.text("service") == service;
    hawser.wait_for_event("a listener", PATIENCE, is_it);
    hawser.events().into_iter().rfind(is_it).unwrap().text("address").parse().unwrap()
}

#[track_caller]
pub(crate) fn wait_for_named(hawser: &Hawser, name: &str) -> Event {
    hawser.wait_for_event(name, PATIENCE, |event| event.is(name))
}
