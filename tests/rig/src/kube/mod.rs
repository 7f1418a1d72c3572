//! Real etcd and kube-apiserver, their clients, and the balancers that hawser is compared with.
//! Programs are taken from `PATH`, where `tests/run` puts them.

mod apiserver;
mod balancers;
mod control_plane;
mod etcd;
mod kubelet;
mod user;

pub use apiserver::{Apiserver, Fault};
pub use balancers::Balancer;
pub use control_plane::{ControlPlane, IDLE_WATCH};
pub use etcd::{Etcd, EtcdMember};
pub use kubelet::{Kubelet, Timeline};
pub use user::User;
