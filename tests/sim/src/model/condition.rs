//! What can be wrong with a server. Its listener, its process, its etcd and the path to it fail
//! independently, so any of their faults can be combined.

use std::time::Duration;

/// A fault of one part of a server. Only `Healthy` and `PoweredOff` concern more than one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Healthy,
    /// Its process is gone, and its path drops every packet.
    PoweredOff,

    /// It has closed its listener, and serves the connections that it has.
    NotListening,

    /// Its sockets are reset, and its host refuses new ones.
    Crashed,
    /// Its process is stopped, and its kernel still accepts and acknowledges.
    Frozen,
    /// It listens, and fails `/readyz` and every request.
    Starting,
    /// It reports `[-]shutdown` in `/readyz` and goes on serving.
    ShuttingDown,
    /// It serves clients, and gives readiness probes this status.
    Answering(u16),
    /// It serves clients, and answers probes this late.
    SlowProbes(Duration),
    /// It answers everything but heartbeats.
    IgnoresPings,

    /// Whatever needs etcd hangs.
    LostEtcd,
    /// Its etcd member has no leader. Requests hang, and `/readyz` fails when its check times out.
    NoLeader,
    /// Requests that hang on a lost etcd have reached its concurrency limit, so readiness gets 429.
    Saturated,

    /// It is unreachable, but keeps its connections.
    Partitioned,
    /// A firewall refuses new connections with an ICMP error, which established ones ignore.
    Firewalled,
}

/// The state of each part of a server. The default is a healthy one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Parts {
    pub(crate) listener: Listener,
    pub(crate) process: Process,
    pub(crate) etcd: Etcd,
    pub(crate) path: Path,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Listener {
    #[default]
    Open,
    Closed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Process {
    #[default]
    Running,
    Gone,
    Frozen,
    Starting,
    ShuttingDown,
    Answering(u16),
    SlowProbes(Duration),
    IgnoresPings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Etcd {
    #[default]
    Working,
    Lost,
    NoLeader,
    Saturated,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Path {
    #[default]
    Clear,
    Dropping,
    Rejecting,
}

impl Parts {
    /// Changes the part that `condition` concerns, and keeps the others.
    pub(crate) fn with(mut self, condition: Condition) -> Self {
        match condition {
            Condition::Healthy => self = Self::default(),
            Condition::PoweredOff => {
                self.process = Process::Gone;
                self.path = Path::Dropping;
            }
            Condition::NotListening => self.listener = Listener::Closed,
            Condition::Crashed => self.process = Process::Gone,
            Condition::Frozen => self.process = Process::Frozen,
            Condition::Starting => self.process = Process::Starting,
            Condition::ShuttingDown => self.process = Process::ShuttingDown,
            Condition::Answering(status) => self.process = Process::Answering(status),
            Condition::SlowProbes(delay) => self.process = Process::SlowProbes(delay),
            Condition::IgnoresPings => self.process = Process::IgnoresPings,
            Condition::LostEtcd => self.etcd = Etcd::Lost,
            Condition::NoLeader => self.etcd = Etcd::NoLeader,
            Condition::Saturated => self.etcd = Etcd::Saturated,
            Condition::Partitioned => self.path = Path::Dropping,
            Condition::Firewalled => self.path = Path::Rejecting,
        }
        self
    }

    pub(crate) fn is_healthy(self) -> bool {
        self == Self::default()
    }

    pub(crate) fn refuses_connections(self) -> bool {
        self.listener == Listener::Closed
            || self.process == Process::Gone
            || self.path == Path::Rejecting
    }

    /// Returns whether nothing arrives on its established connections.
    pub(crate) fn is_silent(self) -> bool {
        self.process == Process::Frozen || self.path != Path::Clear
    }
}
