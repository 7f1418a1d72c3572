//! Tells the relay the fallbacks, so that it can move their connections before they are evicted.

use super::relay::Relay;
use crate::Address;
use crate::judge::Role;

pub(super) fn publish(backends: &[(Address, Role)], relay: &impl Relay) {
    let fallbacks = backends.iter().filter(|&&(_, role)| role == Role::Fallback);
    relay.set_fallbacks(&fallbacks.map(|&(address, _)| address).collect::<Vec<_>>());
}
