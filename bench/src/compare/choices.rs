//! The workloads and peers that the command line can name, and which peers run which workloads.

use clap::ValueEnum;

/// Workloads run in this order. Those that need a control plane come last, because once it is
/// started its background work would disturb the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Workload {
    /// The first hawser against itself, at the same time
    Instrument,
    /// Ping-pong of 128 B to 1 KiB on 256 connections
    Small,
    /// The same on 1,000 connections
    Busy1000,
    /// The same on 5,000 connections
    Busy5000,
    /// The same on 9,000 connections
    Busy9000,
    /// 10,000 requests a second over 16 connections
    Paced,
    /// Connect, request, close
    Churn,
    /// One bulk stream
    Bulk1,
    /// Four bulk streams in each direction
    Bulk8,
    /// The longest wait for the last megabyte of a bulk transfer
    Tail,
    /// Ping-pong of 128 B on one connection
    Latency,
    /// Paced small messages beside 4 bulk streams
    Mixed,
    /// Ping-pong beside readers that have stalled
    Stalled,
    /// Descriptors and memory per idle connection, at 900 and 9,000
    Idle,
    /// Evicting 5,000 connections
    Evict,
    /// Evicting 10 connections among 9,000 and among 100
    EvictFew,
    /// The pause that `hawser upgrade` causes to 1,000 connections
    Upgrade,
    /// The cost for each connection of upgrading and of evicting, at 900 and 9,000
    Growth,
    /// Whether short connections stay with the worker that accepted them, and an accept's cost
    Accepts,
    /// The cost of a connection from two source addresses, with twice as many in TIME_WAIT as from one
    Sources,
    /// How work and memory divide over 1, 2 and 8 workers
    Workers,
    /// kubectl's lists and watches, on a real apiserver
    Kubectl,
    /// Memory and CPU while only probing three real apiservers
    IdleProcess,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Method {
    /// Two contenders run at the same time, on one core. It resolves small differences in CPU
    AtOnce,
    /// One contender runs at a time
    InTurn,
}

impl Workload {
    /// Returns the methods that give a true figure. Sharing a core distorts latency and bulk.
    pub(super) fn possible_methods(self) -> &'static [Method] {
        match self {
            Self::Instrument => &[Method::AtOnce],
            Self::Small
            | Self::Busy1000
            | Self::Busy5000
            | Self::Busy9000
            | Self::Paced
            | Self::Churn
            | Self::Stalled => &[Method::AtOnce, Method::InTurn],
            _ => &[Method::InTurn],
        }
    }

    pub(super) fn default_methods(self) -> &'static [Method] {
        match self {
            Self::Instrument | Self::Small | Self::Churn => self.possible_methods(),
            _ => &[Method::InTurn],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Peer {
    /// Copies through 16 KiB buffers
    Haproxy,
    /// Splices through 1 MiB pipes
    HaproxySplice,
    /// Copies through 256 KiB buffers
    #[value(name = "haproxy-256k")]
    HaproxyLarge,
    /// Spins instead of sleeping, with `busy-polling`
    HaproxyBusy,
    /// The stream module with 16 KiB buffers
    Nginx,
    /// The stream module with 256 KiB buffers
    #[value(name = "nginx-256k")]
    NginxLarge,
    /// A plain io.Copy relay
    Go,
    /// A plain tokio-uring relay
    TokioUring,
    /// The first hawser with --io epoll
    HawserEpoll,
    /// No proxy
    Direct,
}

impl Peer {
    /// Returns whether the peer can be measured in this way at all.
    pub(super) fn can_run(self, workload: Workload, method: Method) -> bool {
        match workload {
            Workload::Instrument => false,
            _ if self == Self::HawserEpoll => true,
            Workload::Upgrade
            | Workload::Growth
            | Workload::Accepts
            | Workload::Sources
            | Workload::EvictFew
            | Workload::Workers => false,
            Workload::Evict | Workload::IdleProcess => {
                matches!(self, Self::Haproxy | Self::HaproxySplice | Self::HaproxyLarge)
            }
            // One has no CPU to measure, and the other would take the core from its neighbour.
            _ if matches!(self, Self::Direct | Self::HaproxyBusy) => {
                method == Method::InTurn && !matches!(workload, Workload::Idle | Workload::Kubectl)
            }
            _ => true,
        }
    }

    /// Returns whether the peer takes part by default: it could be the best, or a target or the
    /// reader needs it as a reference.
    pub(super) fn suits(self, workload: Workload, method: Method) -> bool {
        use Workload::{Bulk1, Bulk8, Idle, Kubectl, Latency, Mixed, Paced, Small, Tail};
        match self {
            Self::HawserEpoll => true,
            Self::Haproxy | Self::Nginx => !matches!(workload, Bulk1 | Bulk8 | Tail),
            _ if method == Method::AtOnce => false,
            Self::HaproxySplice => matches!(workload, Bulk1 | Bulk8 | Tail | Mixed | Kubectl),
            Self::HaproxyLarge | Self::NginxLarge => {
                matches!(workload, Bulk1 | Bulk8 | Mixed | Kubectl)
            }
            Self::HaproxyBusy => matches!(workload, Latency | Paced),
            Self::Go => matches!(workload, Small | Bulk1 | Bulk8 | Latency | Mixed | Idle),
            Self::TokioUring => workload == Small,
            Self::Direct => matches!(workload, Latency | Tail),
        }
    }
}

/// Returns the name of a workload or peer as it is spelled on the command line.
pub(super) fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().expect("no choice is hidden").get_name().to_owned()
}
