//! Builds a complete and consistent [`Config`] from flags, variables and the TOML file.
//!
//! To add a setting, give it a field in `flags.rs` and a line in `keys.rs`. Then use it in
//! [`Config`] or [`ServiceConfig`], print it in `cli/check.rs` and describe it in
//! `docs/configuration.md`.

mod connections;
mod error;
mod file;
mod file_value;
mod flags;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod keys;
mod node;
mod overrides;
mod placement;
mod service;
#[cfg(test)]
mod tests;
mod validation;
mod values;

use std::net::SocketAddr;
use std::num::NonZero;
use std::path::PathBuf;

use hawser_dataplane::WorkerSizes;

pub(crate) use self::connections::ConnectionConfig;
use self::error::ConfigError;
use self::file::ConfigFile;
pub(crate) use self::flags::{Balance, BusyPoll, Io, Reclaim, RunFlags, ServiceFlags};
use self::flags::{ProcessFlags, TestRingFeatures};
pub(crate) use self::node::{NodeConfig, NodeNote, NodeServices};
pub(crate) use self::overrides::Overrides;
pub(crate) use self::placement::Placement;
pub(crate) use self::service::{ServiceConfig, Sharing};
use self::validation::ValidationError;
#[cfg(test)]
pub(crate) use self::values::Weight;
pub(crate) use self::values::{Listen, ValueError, redacted};
use crate::log::{LogFormat, LogLevel};

/// The default for a hawser that serves only its own node, which leaves the node's other cores to its pods.
const NODE_WORKERS_MAX: usize = 2;
/// The name of the service that flags, or a file without tables, describe.
const DEFAULT_SERVICE_NAME: &str = "default";
pub(crate) const OBSERVER_LABEL_PREFIX: &str = "observe/";

#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) services: Vec<ServiceConfig>,
    /// With `--node`, further services come from the node's files and change with them.
    pub(crate) node: Option<NodeConfig>,
    pub(crate) workers: usize,
    pub(crate) driver: Io,
    pub(crate) busy_poll: BusyPoll,
    pub(crate) max_connections: Option<u32>,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) control: Option<PathBuf>,
    pub(crate) metrics: Option<SocketAddr>,
    pub(crate) observe: bool,
    pub(crate) sizes: WorkerSizes,
    pub(crate) log_format: LogFormat,
    pub(crate) log_level: LogLevel,
}

impl Config {
    /// Reads the file that `overrides` names, if any. Flags and variables override its keys.
    pub(crate) fn load(overrides: &Overrides) -> Result<Self, ConfigError> {
        let file = match &overrides.flags().config {
            Some(path) => ConfigFile::read(path)?,
            None => ConfigFile::default(),
        };
        Self::from_file(&file, overrides)
    }

    pub(crate) fn from_flags(flags: RunFlags) -> Result<Self, ConfigError> {
        let mut config = Self::without_services(&flags)?;
        if config.node.is_none() {
            let service = config.build_service(DEFAULT_SERVICE_NAME, &flags.service)?;
            config.services.push(service);
        }
        config.limit_default_workers(&flags.process);
        Ok(config)
    }

    fn from_file(file: &ConfigFile, overrides: &Overrides) -> Result<Self, ConfigError> {
        let top_level = overrides.or(&file.top_level);
        let Some(first_table) = file.services.first() else {
            return Self::from_flags(top_level.flags().clone());
        };
        let has_one_service = file.services.len() == 1 && top_level.flags().node.node.is_none();
        if !has_one_service && top_level.is_set("listen") {
            return Err(ConfigError::SharedListen(first_table.location.clone()));
        }

        let mut config = Self::without_services(top_level.flags())?;
        for table in &file.services {
            // With --node, the settings outside the tables apply only to the node's own services.
            let merged = if config.node.is_some() {
                table.settings.clone()
            } else {
                overrides.or(&table.settings).or(&file.top_level)
            };
            let service = config.build_service(&table.name, &merged.flags().service);
            config.services.push(service.map_err(|error| ConfigError::InService {
                location: table.location.clone(),
                name: table.name.clone(),
                error,
            })?);
        }
        config.check_addresses_across_services()?;
        config.limit_default_workers(&top_level.flags().process);
        Ok(config)
    }

    fn without_services(flags: &RunFlags) -> Result<Self, ValidationError> {
        let process = &flags.process;
        let node = NodeConfig::from_flags(flags)?;
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let state_dir = match &node {
            Some(node) => Some(node.state_dir.clone()),
            None => process.state_dir.clone(),
        };
        Ok(Self {
            services: Vec::new(),
            node,
            workers: process.workers.unwrap_or(cores),
            driver: process.io.unwrap_or_default(),
            busy_poll: process.busy_poll.unwrap_or_default(),
            max_connections: process.max_connections,
            state_dir,
            control: process.control.clone(),
            metrics: process.metrics,
            observe: process.observe,
            sizes: worker_sizes(process),
            log_format: process.log_format.unwrap_or_default(),
            log_level: process.log_level.clone().unwrap_or_default(),
        })
    }

    /// Whether this is a Kubernetes node's own load balancer: with `--node`, or because it probes a
    /// control plane and only this host can reach it.
    pub(crate) fn serves_only_its_node(&self) -> bool {
        let listen = self.services.iter().flat_map(|service| &service.listen);
        let mut addresses = listen.flat_map(|listen| listen.addresses());
        let is_local = addresses.all(|address| address.ip().is_loopback());
        let is_kubernetes =
            self.services.iter().any(|service| service.health.probe.is_kubernetes());
        self.node.is_some() || (is_local && is_kubernetes)
    }

    fn limit_default_workers(&mut self, flags: &ProcessFlags) {
        if flags.workers.is_none() && self.serves_only_its_node() {
            self.workers = self.workers.min(NODE_WORKERS_MAX);
        }
    }

    fn build_service(
        &self,
        name: &str,
        flags: &ServiceFlags,
    ) -> Result<ServiceConfig, ValidationError> {
        let mut service = ServiceConfig::from_flags(name, flags, self.state_dir.as_deref())?;
        service.health.observe = self.observe;
        Ok(service)
    }

    fn check_addresses_across_services(&self) -> Result<(), ValidationError> {
        let mut listen = Vec::new();
        let mut backends = Vec::new();
        for service in &self.services {
            listen.extend_from_slice(&service.listen);
            backends.extend_from_slice(&service.health.backends);
        }
        validation::check_addresses(&listen, &backends)
    }

    /// Restores the settings that a running process cannot change, and returns the keys of those
    /// that differed.
    pub(crate) fn keep_process_settings(&mut self, running: &Self) -> Vec<&'static str> {
        let mut changed = ChangedKeys::default();
        changed.restore("workers", &mut self.workers, &running.workers);
        changed.restore("io", &mut self.driver, &running.driver);
        changed.restore("busy-poll", &mut self.busy_poll, &running.busy_poll);
        changed.restore("max-connections", &mut self.max_connections, &running.max_connections);
        changed.restore("control", &mut self.control, &running.control);
        changed.restore("metrics", &mut self.metrics, &running.metrics);
        changed.restore("observe", &mut self.observe, &running.observe);
        changed.restore("log-format", &mut self.log_format, &running.log_format);
        for service in &mut self.services {
            service.health.observe = running.observe;
        }
        if let Some(node) = &mut self.node {
            node.observe = running.observe;
        }
        changed.0
    }

    /// A name that distinguishes this instance from others on the host.
    pub(crate) fn label(&self) -> String {
        let first_listen = self.services.iter().flat_map(|service| &service.listen).next();
        let label = match first_listen {
            Some(listen) if self.node.is_none() => listen.to_string(),
            _ => "node".to_owned(),
        };
        if self.observe { format!("{OBSERVER_LABEL_PREFIX}{label}") } else { label }
    }
}

#[derive(Default)]
struct ChangedKeys(Vec<&'static str>);

impl ChangedKeys {
    fn restore<T: Clone + PartialEq>(&mut self, key: &'static str, new: &mut T, running: &T) {
        if new != running {
            new.clone_from(running);
            self.0.push(key);
        }
    }
}

fn worker_sizes(flags: &ProcessFlags) -> WorkerSizes {
    let defaults = WorkerSizes::default();
    WorkerSizes {
        ring_entries: flags.test_ring_entries.map_or(defaults.ring_entries, u32::from),
        completion_entries: flags
            .test_ring_entries
            .map_or(defaults.completion_entries, |entries| 2 * u32::from(entries)),
        buffers: flags.test_buffers.unwrap_or(defaults.buffers),
        multishot_bytes: flags.test_buffers.map_or(defaults.multishot_bytes, |buffers| {
            (usize::from(buffers) * 4096).min(defaults.multishot_bytes)
        }),
        features: flags.test_ring_features.map_or(defaults.features, TestRingFeatures::features),
        pipes: flags.test_pipes.map_or(defaults.pipes, usize::from),
    }
}
