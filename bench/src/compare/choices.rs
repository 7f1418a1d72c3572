//! The workloads and peers that the command line can name, and which peers run which workloads.

use clap::ValueEnum;

/// Workloads run in this order. Those that need a control plane come last, because once it is
/// started its background work would disturb the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Workload {
    /// Ping-pong of 128 B to 1 KiB on 256 connections
    Small,
    /// Connect, request, close
    Churn,
    /// One bulk stream
    Bulk1,
    /// Four bulk streams in each direction
    Bulk8,
    /// Ping-pong of 128 B on one connection
    Latency,
    /// Paced small messages beside 4 bulk streams
    Mixed,
    /// Descriptors and memory per idle connection, at 900 and 9,000
    Idle,
    /// Evicting 5,000 connections
    Evict,
    /// Evicting 10 connections among 9,000 and among 100
    EvictFew,
    /// The pause that `hawser upgrade` causes to 1,000 connections
    Upgrade,
    /// How work and memory divide over 1, 2 and 8 workers
    Workers,
    /// kubectl's lists and watches, on a real apiserver
    Kubectl,
    /// Memory and CPU while only probing three real apiservers
    IdleProcess,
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
    /// Returns whether the peer can be measured on `workload` at all.
    pub(super) fn can_run(self, workload: Workload) -> bool {
        match workload {
            Workload::Evict | Workload::IdleProcess => {
                self.is_haproxy() || self == Self::HawserEpoll
            }
            Workload::Upgrade => self == Self::HawserEpoll,
            Workload::EvictFew | Workload::Workers => false,
            Workload::Idle | Workload::Kubectl => self != Self::Direct,
            _ => true,
        }
    }

    /// Returns `false` if another configuration of the same program is sure to do as well.
    pub(super) fn suits(self, workload: Workload) -> bool {
        let is_bulk = matches!(workload, Workload::Bulk1 | Workload::Bulk8);
        let has_bulk = is_bulk || matches!(workload, Workload::Mixed | Workload::Kubectl);
        match self {
            Self::Haproxy | Self::Nginx => !is_bulk,
            Self::HaproxyLarge | Self::NginxLarge => has_bulk,
            Self::HaproxySplice => {
                !matches!(workload, Workload::Idle | Workload::Evict | Workload::IdleProcess)
            }
            _ => true,
        }
    }

    pub(super) fn is_haproxy(self) -> bool {
        matches!(self, Self::Haproxy | Self::HaproxySplice | Self::HaproxyLarge)
    }
}

/// Returns the name of a workload or peer as it is spelled on the command line.
pub(super) fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().expect("no choice is hidden").get_name().to_owned()
}
