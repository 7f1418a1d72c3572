//! A backend as discovery sees it.

use crate::Address;
use crate::judge::State;

/// A backend that might be asked for the list of servers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DiscoveryPeer {
    pub(crate) address: Address,
    /// The name that resolved to the address, if there is one.
    pub(crate) name: Option<String>,
    pub(crate) state: State,
    /// This is false for a configured address that is not in the list, such as a VIP.
    pub(crate) is_member: bool,
}

impl DiscoveryPeer {
    pub(super) fn is_ready(&self) -> bool {
        matches!(self.state, State::Ready | State::Recovering)
    }
}
