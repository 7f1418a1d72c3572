//! The flags of `hawser run`, each with its variable. `keys.rs` has their keys in the file.
//!
//! The doc comments of the fields are the text of `--help`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};
use hawser_dataplane::{DriverChoice, RingFeatures};
use hawser_health::{ProbeKind, Target};

use super::values::{self, IdleTimeout, Listen, Weight};
use crate::log::{LogFormat, LogLevel};
use crate::node::{Distribution, NodeRole};

pub(super) const SERVICE_HEADING: &str = "Service";

#[derive(Args, Clone, Debug, Default)]
pub(crate) struct RunFlags {
    /// A TOML file with any number of services; flags and variables override it
    #[arg(long, env = "HAWSER_CONFIG", value_name = "FILE", hide_env_values = true, value_parser = values::path())]
    pub(crate) config: Option<PathBuf>,
    #[command(flatten, next_help_heading = SERVICE_HEADING)]
    pub(crate) service: ServiceFlags,
    #[command(flatten, next_help_heading = "RKE2 and k3s")]
    pub(crate) node: NodeFlags,
    #[command(flatten, next_help_heading = "Process")]
    pub(crate) process: ProcessFlags,
}

#[derive(Args, Clone, Debug, Default)]
pub(crate) struct ServiceFlags {
    /// Addresses to listen on, such as 127.0.0.1:6443
    #[arg(long, env = "HAWSER_LISTEN", value_name = "ADDR", num_args = 1.., value_delimiter = ',')]
    pub(crate) listen: Vec<Listen>,

    /// Servers to relay to; a name stands for all its addresses
    #[arg(long, env = "HAWSER_BACKEND", value_name = "HOST:PORT", hide_env_values = true, num_args = 1.., value_delimiter = ',', value_parser = values::backend)]
    pub(crate) backend: Vec<Target>,

    /// Servers to use only while the others have failed; with --discover or --node it also marks a listed one
    #[arg(long, env = "HAWSER_BACKUP", value_name = "HOST:PORT", hide_env_values = true, num_args = 1.., value_delimiter = ',', value_parser = values::backend)]
    pub(crate) backup: Vec<Target>,

    /// A server's share in proportion to the others', from 1 to 1000 [default: 1]
    #[arg(long, env = "HAWSER_WEIGHT", value_name = "HOST:PORT=N", hide_env_values = true, num_args = 1.., value_delimiter = ',', value_parser = values::weight)]
    pub(crate) weight: Vec<Weight>,

    /// Probe with the CA and identity of this kubeconfig's current context
    #[arg(long, env = "HAWSER_KUBECONFIG", value_name = "FILE", hide_env_values = true, value_parser = values::path())]
    pub(crate) kubeconfig: Option<PathBuf>,

    /// The CA that probes trust, in PEM
    #[arg(long, env = "HAWSER_CA", value_name = "FILE", hide_env_values = true, value_parser = values::path())]
    pub(crate) ca: Option<PathBuf>,

    /// The client certificate of probes, in PEM
    #[arg(long, env = "HAWSER_CERT", value_name = "FILE", hide_env_values = true, value_parser = values::path())]
    pub(crate) cert: Option<PathBuf>,

    /// The key of that certificate, in PEM
    #[arg(long, env = "HAWSER_KEY", value_name = "FILE", hide_env_values = true, value_parser = values::path())]
    pub(crate) key: Option<PathBuf>,

    /// A bearer token or, for the supervisor probe, an RKE2 or k3s join token
    #[arg(long, env = "HAWSER_TOKEN_FILE", value_name = "FILE", hide_env_values = true, value_parser = values::path())]
    pub(crate) token_file: Option<PathBuf>,

    /// How to check backends [default: apiserver with credentials, otherwise tcp]
    #[arg(long, env = "HAWSER_PROBE", value_name = "KIND")]
    pub(crate) probe: Option<ProbeKind>,

    /// The path that shows readiness [default: the probe's own, or /]
    #[arg(long, env = "HAWSER_PROBE_PATH", value_name = "PATH", hide_env_values = true, value_parser = values::probe_path)]
    pub(crate) probe_path: Option<String>,

    /// The heartbeat of a backend in use; the other routine probes and polls scale with it [default: 1s]
    #[arg(long, env = "HAWSER_PROBE_INTERVAL", value_name = "TIME", allow_hyphen_values = true, value_parser = values::probe_interval)]
    pub(crate) probe_interval: Option<Duration>,

    /// How long a backend must fail before its connections are reset [default: 1s]
    #[arg(long, env = "HAWSER_FAILOVER_AFTER", value_name = "TIME", allow_hyphen_values = true, value_parser = values::failover_after)]
    pub(crate) failover_after: Option<Duration>,

    /// Where new connections go [default: affinity for Kubernetes probes, otherwise least-connections]
    #[arg(long, env = "HAWSER_BALANCE", value_name = "MODE")]
    pub(crate) balance: Option<Balance>,

    /// Move connections back to the preferred backends, spread over this time [default: off]
    #[arg(long, env = "HAWSER_REBALANCE_OVER", value_name = "TIME", allow_hyphen_values = true, value_parser = values::rebalance_over)]
    pub(crate) rebalance_over: Option<Duration>,

    /// What to do while no backend is ready [default: try]
    #[arg(long, env = "HAWSER_WHEN_NONE_READY", value_name = "ACTION")]
    pub(crate) when_none_ready: Option<WhenNoneReady>,

    /// Follow the servers' own list of servers, starting from --backend
    #[arg(long, env = "HAWSER_DISCOVER", value_parser = BoolishValueParser::new())]
    pub(crate) discover: bool,

    /// Take over the port from RKE2's or k3s's built-in balancer, which serves again if hawser stops
    #[arg(long, env = "HAWSER_SHARE_PORT", value_parser = BoolishValueParser::new())]
    pub(crate) share_port: bool,

    /// Reset the connections that the built-in balancer carries, so that they return through hawser [default: auto with --node, otherwise off]
    #[arg(long, env = "HAWSER_RECLAIM", value_name = "MODE")]
    pub(crate) reclaim: Option<Reclaim>,

    /// Reach backends through HTTPS_PROXY, except those in NO_PROXY
    #[arg(long, env = "HAWSER_EGRESS_PROXY", value_parser = BoolishValueParser::new())]
    pub(crate) egress_proxy: bool,

    /// Local addresses to dial backends from, in turn [default: the kernel's choice]
    #[arg(long, env = "HAWSER_SOURCE", value_name = "IP", num_args = 1.., value_delimiter = ',', value_parser = values::source)]
    pub(crate) source: Vec<IpAddr>,

    /// Reset a connection that has carried nothing for this long [default: off]
    #[arg(long, env = "HAWSER_IDLE_TIMEOUT", value_name = "TIME", allow_hyphen_values = true, value_parser = values::idle_timeout)]
    pub(crate) idle_timeout: Option<IdleTimeout>,

    /// Begin each connection to a backend with a PROXY protocol header, also for probes [default: off]
    #[arg(long, env = "HAWSER_SEND_PROXY", value_name = "VERSION")]
    pub(crate) send_proxy: Option<SendProxy>,

    /// Write a line to standard output for each connection that ends
    #[arg(long, env = "HAWSER_ACCESS_LOG", value_parser = BoolishValueParser::new())]
    pub(crate) access_log: bool,
}

#[derive(Args, Clone, Debug, Default)]
pub(crate) struct NodeFlags {
    /// Work out the ports, servers and credentials from this node's files
    #[arg(long, env = "HAWSER_NODE", value_name = "DISTRIBUTION", num_args = 0..=1, default_missing_value = "auto")]
    pub(crate) node: Option<NodeChoice>,

    /// The node's role [default: that of the one enabled or running unit]
    #[arg(long, env = "HAWSER_ROLE")]
    pub(crate) role: Option<NodeRole>,

    /// RKE2's or k3s's data directory [default: as the node is configured]
    #[arg(long, env = "HAWSER_DATA_DIR", value_name = "DIR", hide_env_values = true, value_parser = values::path())]
    pub(crate) data_dir: Option<PathBuf>,

    /// RKE2's or k3s's config.yaml [default: as the node is configured]
    #[arg(long, env = "HAWSER_NODE_CONFIG", value_name = "FILE", hide_env_values = true, value_parser = values::path())]
    pub(crate) node_config: Option<PathBuf>,
}

#[derive(Args, Clone, Debug, Default)]
pub(crate) struct ProcessFlags {
    /// Relay threads [default: one for each core; at most two with --node, or on loopback with a Kubernetes probe]
    #[arg(long, env = "HAWSER_WORKERS", value_name = "N", allow_negative_numbers = true, value_parser = values::workers)]
    pub(crate) workers: Option<usize>,

    /// How workers wait for sockets [default: auto]
    #[arg(long, env = "HAWSER_IO", value_name = "DRIVER")]
    pub(crate) io: Option<Io>,

    /// Whether workers poll briefly before they sleep [default: auto]
    #[arg(long, env = "HAWSER_BUSY_POLL", value_name = "WHEN")]
    pub(crate) busy_poll: Option<BusyPoll>,

    /// Refuse clients beyond this many [default: what the limit on open files allows]
    #[arg(long, env = "HAWSER_MAX_CONNECTIONS", value_name = "N", allow_negative_numbers = true, value_parser = values::max_connections)]
    pub(crate) max_connections: Option<u32>,

    /// Where to save discovered servers, timed orders and events [default: nowhere; with --node, /var/lib/hawser]
    #[arg(long, env = "HAWSER_STATE_DIR", value_name = "DIR", hide_env_values = true, value_parser = values::path())]
    pub(crate) state_dir: Option<PathBuf>,

    /// The control socket: a path, or @name [default: one that the commands find by themselves]
    #[arg(long, env = "HAWSER_CONTROL", value_name = "SOCKET", hide_env_values = true, value_parser = values::path())]
    pub(crate) control: Option<PathBuf>,

    /// Serve /metrics, /livez and /readyz on this address
    #[arg(long, env = "HAWSER_METRICS", value_name = "ADDR", value_parser = values::metrics)]
    pub(crate) metrics: Option<SocketAddr>,

    /// Probe and judge, take no traffic, and log what would have been done
    #[arg(long, env = "HAWSER_OBSERVE", value_parser = BoolishValueParser::new())]
    pub(crate) observe: bool,

    /// The form of the log on standard error [default: text]
    #[arg(long, env = "HAWSER_LOG_FORMAT", value_name = "FORMAT")]
    pub(crate) log_format: Option<LogFormat>,

    /// What to log: error, warn, info or debug, or a filter such as info,hawser::probe=debug [default: info]
    #[arg(long, env = "HAWSER_LOG_LEVEL", value_name = "LEVEL", value_parser = values::log_level)]
    pub(crate) log_level: Option<LogLevel>,

    // Tests shrink a worker's resources with these to reach its rare paths. They have no key or
    // variable, and may change in any release.
    #[arg(long, hide = true, value_parser = values::power_of_two)]
    pub(crate) test_ring_entries: Option<u16>,
    #[arg(long, hide = true, value_parser = values::power_of_two)]
    pub(crate) test_buffers: Option<u16>,
    #[arg(long, hide = true)]
    pub(crate) test_pipes: Option<u8>,
    #[arg(long, hide = true)]
    pub(crate) test_ring_features: Option<TestRingFeatures>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum TestRingFeatures {
    All,
    Incremental,
    Basic,
}

impl TestRingFeatures {
    pub(super) fn features(self) -> RingFeatures {
        match self {
            Self::All => RingFeatures::All,
            Self::Incremental => RingFeatures::Incremental,
            Self::Basic => RingFeatures::Basic,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum NodeChoice {
    #[value(alias = "true", alias = "1")]
    Auto,
    Rke2,
    K3s,
}

impl NodeChoice {
    /// Returns `None` if the distribution is to be detected.
    pub(super) fn distribution(self) -> Option<Distribution> {
        match self {
            Self::Auto => None,
            Self::Rke2 => Some(Distribution::Rke2),
            Self::K3s => Some(Distribution::K3s),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Io {
    /// io_uring where it works, otherwise epoll
    #[default]
    Auto,
    /// io_uring, or fail
    Uring,
    /// epoll, with no io_uring call
    Epoll,
}

impl Io {
    pub(crate) fn choice(self) -> DriverChoice {
        match self {
            Self::Auto => DriverChoice::Auto,
            Self::Uring => DriverChoice::Uring,
            Self::Epoll => DriverChoice::Epoll,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum BusyPoll {
    /// Only while that pays, and never under a CPU quota
    #[default]
    Auto,
    /// Never
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Balance {
    /// One backend for this host, chosen by its name, so that a fleet spreads evenly
    Affinity,
    /// The backend with the fewest connections from this process
    LeastConnections,
    /// Each backend in turn
    RoundRobin,
    /// Affinity among the backends whose round trip is close to the best
    Nearest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Reclaim {
    /// Within 30 s of a ready backend, at a quiet moment
    Auto,
    /// Only on `hawser reclaim`
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum SendProxy {
    /// A line of text
    V1,
    /// The binary header
    V2,
    /// No header
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum WhenNoneReady {
    /// Use the least bad backend
    Try,
    /// Reset the client
    Refuse,
}
