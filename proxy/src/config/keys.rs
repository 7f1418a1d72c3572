//! The keys of the configuration file: one for each flag, with the same name and value parser.

use super::file_value::{FileValue, KeyError};
use super::flags::RunFlags;
use super::validation::{BACKENDS_MAX, LISTENS_MAX, SOURCES_MAX};
use super::values;

pub(super) struct Key {
    pub(super) name: &'static str,
    /// The name of the flag's field, by which clap identifies the flag.
    pub(super) flag_id: &'static str,
    /// Parses a value from the file into the flag's field.
    pub(super) parse_into: fn(FileValue<'_>, &mut RunFlags) -> Result<(), KeyError>,
    pub(super) copy: fn(from: &RunFlags, to: &mut RunFlags),
}

/// Takes the key's name, its field in [`RunFlags`], and the method of [`FileValue`] that reads it.
macro_rules! key {
    ($name:literal, $group:ident.$field:ident, $method:ident($($argument:expr),*)) => {
        Key {
            name: $name,
            flag_id: stringify!($field),
            parse_into: |value, flags| {
                flags.$group.$field = value.$method($($argument),*)?;
                Ok(())
            },
            copy: |from, to| to.$group.$field.clone_from(&from.$group.$field),
        }
    };
}

/// These may be in a service's table, or above the first table as the default for every service.
const SERVICE_KEYS: &[Key] = &[
    key!("listen", service.listen, list(str::parse, LISTENS_MAX)),
    key!("backend", service.backend, list(values::backend, BACKENDS_MAX)),
    key!("backup", service.backup, list(values::backend, BACKENDS_MAX)),
    key!("weight", service.weight, list(values::weight, BACKENDS_MAX)),
    key!("kubeconfig", service.kubeconfig, path()),
    key!("ca", service.ca, path()),
    key!("cert", service.cert, path()),
    key!("key", service.key, path()),
    key!("token-file", service.token_file, path()),
    key!("probe", service.probe, choice()),
    key!("probe-path", service.probe_path, single(values::probe_path)),
    key!("probe-interval", service.probe_interval, single(values::probe_interval)),
    key!("failover-after", service.failover_after, single(values::failover_after)),
    key!("balance", service.balance, choice()),
    key!("rebalance-over", service.rebalance_over, single(values::rebalance_over)),
    key!("when-none-ready", service.when_none_ready, choice()),
    key!("discover", service.discover, switch()),
    key!("share-port", service.share_port, switch()),
    key!("reclaim", service.reclaim, choice()),
    key!("egress-proxy", service.egress_proxy, switch()),
    key!("source", service.source, list(values::source, SOURCES_MAX)),
    key!("idle-timeout", service.idle_timeout, single(values::idle_timeout)),
    key!("send-proxy", service.send_proxy, choice()),
    key!("access-log", service.access_log, switch()),
];

/// These may be only above the first table.
const TOP_LEVEL_KEYS: &[Key] = &[
    key!("node", node.node, choice()),
    key!("role", node.role, choice()),
    key!("data-dir", node.data_dir, path()),
    key!("node-config", node.node_config, path()),
    key!("workers", process.workers, single(values::workers)),
    key!("io", process.io, choice()),
    key!("busy-poll", process.busy_poll, choice()),
    key!("max-connections", process.max_connections, single(values::max_connections)),
    key!("state-dir", process.state_dir, path()),
    key!("control", process.control, path()),
    key!("metrics", process.metrics, single(values::metrics)),
    key!("observe", process.observe, switch()),
    key!("log-format", process.log_format, choice()),
    key!("log-level", process.log_level, single(values::log_level)),
];

pub(super) fn all() -> impl Iterator<Item = &'static Key> {
    SERVICE_KEYS.iter().chain(TOP_LEVEL_KEYS)
}

impl Key {
    pub(super) fn belongs_to_service(&self) -> bool {
        SERVICE_KEYS.iter().any(|key| key.name == self.name)
    }
}
