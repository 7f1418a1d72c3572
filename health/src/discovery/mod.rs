//! Which backends exist: those that are configured, listed by a server, or remembered in a file.
//!
//! The [`Catalog`] merges them. The other modules run as tasks, each of which follows one source.

pub(crate) mod builtin_lb_file;
mod catalog;
mod cluster;
pub(crate) mod dns;
mod error;
mod etcd_members;
mod fetcher;
mod formats;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod listing;
mod peer;
mod poll_timer;
mod settings;
mod sources;
mod state_file;

pub(crate) use catalog::{Catalog, RESOLVED_MAX};
pub use catalog::{affinity, affinity_hashes};
pub(crate) use cluster::Cluster;
pub(crate) use fetcher::ListFetcher;
pub(crate) use listing::Listing;
pub(crate) use peer::DiscoveryPeer;
pub use settings::Discovery;
pub(crate) use state_file::{ListStore, StoredList};
