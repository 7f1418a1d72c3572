//! Discovery and `--node`, tested against real apiservers and etcd whose membership changes.
//!
//! A control plane is expensive to start, so each test runs several nodes against one.

mod deleted_server;
mod helpers;
mod identities;
mod load;
mod rke2_agent;
mod rke2_control_plane;
mod rke2_node;
mod rolling_replacement;
mod server_lists;
mod vip;
