//! Failover between real apiservers and etcd members: the faults that must move clients, and the
//! faults that must not.

mod etcd;
mod etcd_restore;
mod false_positives;
mod flow_control_and_audit;
mod node_not_ready;
mod probe_identities;
mod server_faults;
