//! `hawser run --node` on a stand-in for an RKE2 or k3s node: a network namespace, with a private
//! `/etc`, `/run` and `/var/lib` that hold the files such a node has.

mod changes;
mod cluster;
mod node;
mod probing;
mod roles;
