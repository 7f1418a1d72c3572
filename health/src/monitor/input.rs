//! What a monitor's tasks report to it.

use std::net::IpAddr;

use crate::Address;
use crate::credentials::{FileCondition, LoadedCredentials};
use crate::discovery::builtin_lb_file::Seeds;
use crate::discovery::dns::ResolveError;
use crate::discovery::{Listing, StoredList};
use crate::judge::Probe;
use crate::probe::Answer;

/// The length of the queue. A task waits when it is full.
pub(super) const INPUTS_MAX: usize = 256;

pub(super) enum Input {
    Answer(Probe, Answer),
    /// An idle probe connection to this backend was lost.
    Disconnected(Address),
    /// Whether the supervisor on this etcd member's host answers.
    Supervisor {
        backend: Address,
        is_up: bool,
    },
    NewCredentials(Box<LoadedCredentials>),
    /// The credentials stay as they are, and their files are in this condition.
    CredentialFiles(FileCondition),
    Resolved {
        name: String,
        result: Result<Vec<IpAddr>, ResolveError>,
    },
    /// A server gave a list. `from` is `None` for the list of the paired API service.
    Listed {
        from: Option<Address>,
        listing: Listing,
    },
    /// hawser's own state file held this list, or none that can be used.
    Remembered(Option<StoredList>),
    /// The built-in balancer's state file held this list.
    Seeded(Seeds),
}
