//! The control plane and the report that every section uses.

use hawser_rig::kube::{ControlPlane, User};

use super::report::Report;

pub(super) struct Testbed {
    pub(super) plane: ControlPlane,
    /// The identity that the proxies probe with.
    pub(super) user: User,
    /// The index of the server that hawser's affinity picks for this host. Every client starts on
    /// this server, and every fault happens to it.
    pub(super) preferred: usize,
    pub(super) report: Report,
}
