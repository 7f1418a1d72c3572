//! The flags of RKE2 and k3s that hawser reads, and the parsers of their values.

use std::collections::BTreeMap;

use hawser_net::Target;
use url::Url;

use super::error::{FlagValueError, NodeError};
use super::options::{Distribution, NodeRole};
use super::origin::SourcedText;

/// No token is among these, so no token is kept.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Flag {
    BindAddress,
    ClusterReset,
    Config,
    DataDir,
    DatastoreEndpoint,
    DisableApiserver,
    DisableApiserverLb,
    DisableEtcd,
    HttpsListenPort,
    LbServerPort,
    NodeName,
    Server,
    SupervisorPort,
}

impl Flag {
    pub(super) const ALL: [Self; 13] = [
        Self::BindAddress,
        Self::ClusterReset,
        Self::Config,
        Self::DataDir,
        Self::DatastoreEndpoint,
        Self::DisableApiserver,
        Self::DisableApiserverLb,
        Self::DisableEtcd,
        Self::HttpsListenPort,
        Self::LbServerPort,
        Self::NodeName,
        Self::Server,
        Self::SupervisorPort,
    ];

    /// Takes a long or short name without its dashes.
    pub(super) fn from_name(name: &str) -> Option<Self> {
        match name {
            "c" => Some(Self::Config),
            "d" => Some(Self::DataDir),
            "s" => Some(Self::Server),
            long => Self::ALL.into_iter().find(|flag| flag.name() == long),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::BindAddress => "bind-address",
            Self::ClusterReset => "cluster-reset",
            Self::Config => "config",
            Self::DataDir => "data-dir",
            Self::DatastoreEndpoint => "datastore-endpoint",
            Self::DisableApiserver => "disable-apiserver",
            Self::DisableApiserverLb => "disable-apiserver-lb",
            Self::DisableEtcd => "disable-etcd",
            Self::HttpsListenPort => "https-listen-port",
            Self::LbServerPort => "lb-server-port",
            Self::NodeName => "node-name",
            Self::Server => "server",
            Self::SupervisorPort => "supervisor-port",
        }
    }

    /// Returns the name of the environment variable that sets this flag, if there is one.
    pub(super) fn variable(self, distribution: Distribution) -> Option<String> {
        let suffix = match self {
            Self::ClusterReset => "CLUSTER_RESET",
            Self::Config => "CONFIG_FILE",
            Self::DataDir => "DATA_DIR",
            Self::DatastoreEndpoint => "DATASTORE_ENDPOINT",
            Self::LbServerPort => "LB_SERVER_PORT",
            Self::NodeName => "NODE_NAME",
            Self::Server => "URL",
            Self::SupervisorPort => "SUPERVISOR_PORT",
            _ => return None,
        };
        Some(distribution.variable(suffix))
    }

    /// RKE2 and k3s skip a key of `config.yaml` that the subcommand has no flag for.
    pub(super) fn exists_on(self, distribution: Distribution, role: NodeRole) -> bool {
        let is_k3s = distribution == Distribution::K3s;
        let is_server = role == NodeRole::Server;
        match self {
            Self::DisableApiserverLb => is_k3s && !is_server,
            Self::HttpsListenPort | Self::SupervisorPort => is_k3s && is_server,
            Self::ClusterReset
            | Self::DatastoreEndpoint
            | Self::DisableApiserver
            | Self::DisableEtcd => is_server,
            _ => true,
        }
    }

    fn is_switch(self) -> bool {
        matches!(
            self,
            Self::ClusterReset
                | Self::DisableApiserver
                | Self::DisableApiserverLb
                | Self::DisableEtcd
        )
    }
}

/// Each flag's values, in the order in which they were given.
#[derive(Default)]
pub(super) struct FlagValues(BTreeMap<Flag, Vec<SourcedText>>);

impl FlagValues {
    /// Parses a command line as Go does: a flag has one dash or two, and a switch takes a value only
    /// after `=`.
    pub(super) fn from_arguments(arguments: &[SourcedText]) -> Self {
        let mut flags = Self::default();
        for (index, argument) in arguments.iter().enumerate() {
            if !argument.text.starts_with('-') {
                continue;
            }
            let undashed = argument.text.trim_start_matches('-');
            let (name, attached_value) = match undashed.split_once('=') {
                Some((name, value)) => (name, Some(value)),
                None => (undashed, None),
            };
            let Some(flag) = Flag::from_name(name) else { continue };
            let value = match attached_value {
                Some(value) => value,
                None if flag.is_switch() => "true",
                None => arguments.get(index + 1).map_or("", |next| &next.text),
            };
            flags.get_mut(flag).push(SourcedText::new(value, &argument.origin));
        }
        flags
    }

    pub(super) fn get(&self, flag: Flag) -> &[SourcedText] {
        self.0.get(&flag).map(Vec::as_slice).unwrap_or_default()
    }

    pub(super) fn get_mut(&mut self, flag: Flag) -> &mut Vec<SourcedText> {
        self.0.entry(flag).or_default()
    }

    pub(super) fn switch(&self, flag: Flag) -> Result<bool, NodeError> {
        Ok(self.parse_last(flag, parse_boolean)?.unwrap_or(false))
    }

    pub(super) fn port(&self, flag: Flag) -> Result<Option<u16>, NodeError> {
        self.parse_last(flag, parse_port)
    }

    /// An empty `server` counts as unset.
    pub(super) fn server(&self) -> Result<Option<Target>, NodeError> {
        if self.text(Flag::Server).is_none_or(|text| text.trim().is_empty()) {
            return Ok(None);
        }
        self.parse_last(Flag::Server, parse_server_url)
    }

    /// Returns the last value, unless it is empty.
    pub(super) fn text(&self, flag: Flag) -> Option<&str> {
        self.get(flag).last().map(|value| value.text.as_str()).filter(|text| !text.is_empty())
    }

    fn parse_last<T>(
        &self,
        flag: Flag,
        parse: fn(&str) -> Result<T, FlagValueError>,
    ) -> Result<Option<T>, NodeError> {
        let Some(SourcedText { text, origin }) = self.get(flag).last() else { return Ok(None) };
        match parse(text.trim()) {
            Ok(value) => Ok(Some(value)),
            Err(error) => {
                Err(NodeError::InvalidValue { origin: origin.clone(), flag: flag.name(), error })
            }
        }
    }
}

/// Accepts Go's spellings. The YAML parser has already turned others, such as `yes`, into these.
pub(super) fn parse_boolean(text: &str) -> Result<bool, FlagValueError> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err(FlagValueError::Boolean),
    }
}

/// Go's flags take a number in any base that its prefix names, and a leading 0 means octal.
fn parse_port(text: &str) -> Result<u16, FlagValueError> {
    let text = text.trim_start_matches('+').replace('_', "").to_lowercase();
    let (digits, radix) = match text.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0o", digits)) => (digits, 8),
        Some(("0b", digits)) => (digits, 2),
        _ if text.starts_with('0') => (text.as_str(), 8),
        _ => (text.as_str(), 10),
    };
    u16::from_str_radix(digits, radix).map_err(|_| FlagValueError::Port)
}

pub(super) fn parse_server_url(text: &str) -> Result<Target, FlagValueError> {
    let url = Url::parse(text).map_err(|_| FlagValueError::ServerUrl)?;
    match (url.scheme(), url.host_str(), url.port_or_known_default()) {
        ("https", Some(host), Some(port @ 1..)) => {
            format!("{host}:{port}").parse().map_err(|_| FlagValueError::ServerUrl)
        }
        _ => Err(FlagValueError::ServerUrl),
    }
}
