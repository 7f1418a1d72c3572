//! Waits for events in hawser's log.

use std::net::SocketAddr;

use hawser_rig::{Event, Hawser, WAIT_TIMEOUT};

/// Returns the address on which the service most recently began to listen.
#[track_caller]
pub(crate) fn listen_address(hawser: &Hawser, service: &str) -> SocketAddr {
    let is_it = |event: &Event| event.is("listening") && event.text("service") == service;
    hawser.wait_for_event("a listener", WAIT_TIMEOUT, is_it);
    hawser.events().into_iter().rfind(is_it).unwrap().text("address").parse().unwrap()
}

#[track_caller]
pub(crate) fn wait_for_named(hawser: &Hawser, name: &str) -> Event {
    hawser.wait_for_event(name, WAIT_TIMEOUT, |event| event.is(name))
}
