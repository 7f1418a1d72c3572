//! Real etcd and kube-apiserver, their clients, and the balancers that hawser is compared with.
//! Programs are taken from `PATH`, where `tests/run` puts them.

mod apiserver;
mod balancers;
mod containerd;
mod control_plane;
mod etcd;
mod kubelet;
mod lease_audit;
mod real_node;
mod user;

pub use apiserver::{Apiserver, Fault};
pub use balancers::Balancer;
pub use containerd::Containerd;
pub use control_plane::{ControlPlane, IDLE_WATCH};
pub use etcd::{Etcd, EtcdMember};
pub use kubelet::{Kubelet, Timeline};
pub use lease_audit::LeaseAudit;
pub use real_node::RealNode;
pub use user::User;
