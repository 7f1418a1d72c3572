//! The settings that upstream will start with: its command line, then files, then environment.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use hawser_health::Target;
use hawser_health::text::secret;
use url::Url;

use super::environment::Environment;
use super::files::{Problem, Root};
use super::{Distribution, NodeOptions, NodeRole, config_file};

pub(super) const API_PORT: u16 = 6443;
const RKE2_SUPERVISOR_PORT: u16 = 9345;
const LB_SERVER_PORT: u16 = 6444;

/// Settings that the distribution or role does not have are at their defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Settings {
    pub(super) distribution: Distribution,
    pub(super) role: NodeRole,
    pub(super) data_dir: PathBuf,
    pub(super) server: Option<Target>,
    pub(super) node_name: Option<String>,
    /// The first of `node-ip`, or else of `service-cidr`.
    pub(super) family_like: Option<IpAddr>,
    pub(super) lb_server_port: u16,
    pub(super) https_port: u16,
    pub(super) supervisor_port: u16,
    pub(super) disable_apiserver: bool,
    pub(super) disable_etcd: bool,
    pub(super) disable_apiserver_lb: bool,
    pub(super) external_datastore: bool,
    pub(super) cluster_reset: bool,
}

/// Text from the node, and the file and line that it is from.
#[derive(Clone)]
pub(super) struct Value {
    pub(super) text: String,
    pub(super) origin: String,
}

/// One of upstream's flags.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Flag(&'static str);

/// Those that we read, each with the end of its variable's name. No token is among them.
const FLAGS: [(&str, Option<&str>); 14] = [
    ("cluster-reset", Some("CLUSTER_RESET")),
    ("config", Some("CONFIG_FILE")),
    ("data-dir", Some("DATA_DIR")),
    ("datastore-endpoint", Some("DATASTORE_ENDPOINT")),
    ("disable-apiserver", None),
    ("disable-apiserver-lb", None),
    ("disable-etcd", None),
    ("https-listen-port", None),
    ("lb-server-port", Some("LB_SERVER_PORT")),
    ("node-ip", None),
    ("node-name", Some("NODE_NAME")),
    ("server", Some("URL")),
    ("service-cidr", None),
    ("supervisor-port", Some("SUPERVISOR_PORT")),
];

impl Value {
    pub(super) fn new(text: &str, origin: &str) -> Self {
        Self { text: text.to_owned(), origin: origin.to_owned() }
    }
}

impl Flag {
    pub(super) fn named(name: &str) -> Option<Self> {
        let name = match name {
            "c" => "config",
            "d" => "data-dir",
            "i" => "node-ip",
            "s" => "server",
            long => long,
        };
        FLAGS.iter().find(|(known, _)| *known == name).map(|(known, _)| Self(known))
    }

    fn is_switch(self) -> bool {
        self.0.starts_with("disable-") || self.0 == "cluster-reset"
    }

    /// Upstream skips a key that its subcommand does not have.
    fn exists_on(self, distribution: Distribution, role: NodeRole) -> bool {
        let (is_k3s, is_server) = (distribution == Distribution::K3s, role == NodeRole::Server);
        match self.0 {
            "disable-apiserver-lb" => is_k3s && !is_server,
            "https-listen-port" | "supervisor-port" => is_k3s && is_server,
            "cluster-reset" | "datastore-endpoint" | "disable-apiserver" | "disable-etcd"
            | "service-cidr" => is_server,
            _ => true,
        }
    }
}

impl Settings {
    pub(super) fn read(
        root: &Root,
        distribution: Distribution,
        role: NodeRole,
        options: &NodeOptions,
        arguments: &[Value],
        environment: &Environment,
    ) -> Result<Self, Problem> {
        let arguments = parse_arguments(arguments);
        let variable = |suffix| environment.get(&distribution.variable(suffix));
        let argument = || Some(&arguments.iter().find(|(flag, _)| flag.0 == "config")?.1);
        let named = match (&options.config, variable("CONFIG_FILE").or_else(argument)) {
            (Some(path), _) => Some(path.clone()),
            (None, Some(Value { text, origin })) if text.contains("://") => {
                return Err(Problem(format!(
                    "{origin}: the configuration is at a URL, which hawser does not fetch; give a copy with --node-config"
                )));
            }
            (None, value) => value.map(|value| root.join(&value.text)),
        };
        let usual = root.join(format!("/etc/rancher/{distribution}/config.yaml"));
        let mut flags = match (config_file::read(root, named.as_ref().unwrap_or(&usual))?, named) {
            (None, Some(path)) => {
                return Err(Problem(format!(
                    "{}: it does not exist; create it",
                    secret::shown(&path)
                )));
            }
            (flags, _) => flags.unwrap_or_default(),
        };
        for (flag, value) in arguments {
            flags.entry(flag).or_default().push(value);
        }
        for (name, suffix) in FLAGS {
            let values = flags.entry(Flag(name)).or_default();
            if values.is_empty() {
                values.extend(suffix.and_then(variable).cloned());
            }
        }
        flags.retain(|flag, _| flag.exists_on(distribution, role));

        let mut settings = Self::from_flags(distribution, role, &Flags(flags))?;
        settings.data_dir = options.data_dir.clone().unwrap_or(root.join(&settings.data_dir));
        Ok(settings)
    }

    pub(super) fn usual(distribution: Distribution, role: NodeRole) -> Self {
        Self {
            distribution,
            role,
            data_dir: format!("/var/lib/rancher/{distribution}").into(),
            server: None,
            node_name: None,
            family_like: None,
            lb_server_port: LB_SERVER_PORT,
            https_port: API_PORT,
            supervisor_port: match distribution {
                Distribution::Rke2 => RKE2_SUPERVISOR_PORT,
                Distribution::K3s => API_PORT,
            },
            disable_apiserver: false,
            disable_etcd: false,
            disable_apiserver_lb: false,
            external_datastore: false,
            cluster_reset: false,
        }
    }

    fn from_flags(
        distribution: Distribution,
        role: NodeRole,
        flags: &Flags,
    ) -> Result<Self, Problem> {
        let usual = Self::usual(distribution, role);
        let switch = |name| Ok(flags.last(name, boolean)?.unwrap_or(false));
        let https_port = flags.last("https-listen-port", port)?;
        let supervisor_port = flags.last("supervisor-port", port)?.filter(|&port| port != 0);
        let server = |text: &str| (!text.is_empty()).then(|| server_url(text)).transpose();
        Ok(Self {
            distribution,
            role,
            data_dir: flags.text("data-dir").map_or(usual.data_dir, PathBuf::from),
            server: flags.last("server", server)?.flatten(),
            node_name: flags.text("node-name").map(str::to_lowercase),
            family_like: flags.first_ip("node-ip").or_else(|| flags.first_ip("service-cidr")),
            lb_server_port: flags.last("lb-server-port", port)?.unwrap_or(usual.lb_server_port),
            https_port: https_port.unwrap_or(usual.https_port),
            supervisor_port: supervisor_port.or(https_port).unwrap_or(usual.supervisor_port),
            disable_apiserver: switch("disable-apiserver")?,
            disable_etcd: switch("disable-etcd")?,
            disable_apiserver_lb: switch("disable-apiserver-lb")?,
            external_datastore: flags.text("datastore-endpoint").is_some(),
            cluster_reset: switch("cluster-reset")?,
        })
    }
}

struct Flags(BTreeMap<Flag, Vec<Value>>);

impl Flags {
    fn values(&self, name: &'static str) -> &[Value] {
        self.0.get(&Flag(name)).map_or(&[], Vec::as_slice)
    }

    fn last<T>(
        &self,
        name: &'static str,
        parse: fn(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, Problem> {
        let parse = |Value { text, origin }: &Value| {
            parse(text.trim()).map_err(|cause| Problem(format!("{origin}: {name} {cause}")))
        };
        self.values(name).last().map(parse).transpose()
    }

    fn text(&self, name: &'static str) -> Option<&str> {
        self.values(name).last().map(|value| value.text.as_str()).filter(|text| !text.is_empty())
    }

    fn first_ip(&self, name: &'static str) -> Option<IpAddr> {
        let mut items = self.values(name).iter().flat_map(|value| value.text.split([',', '/']));
        items.find_map(|item| item.trim().parse().ok())
    }
}

/// As Go reads them: one dash or two, and a switch takes a value only after `=`.
fn parse_arguments(arguments: &[Value]) -> Vec<(Flag, Value)> {
    let mut flags = Vec::new();
    for (at, argument) in arguments.iter().enumerate() {
        let Some(word) = argument.text.strip_prefix('-') else { continue };
        let word = word.trim_start_matches('-');
        let (name, attached) = word.split_once('=').unzip();
        let Some(flag) = Flag::named(name.unwrap_or(word)) else { continue };
        let next = arguments.get(at + 1).map_or("", |next| &next.text);
        let text = attached.unwrap_or(if flag.is_switch() { "true" } else { next });
        flags.push((flag, Value::new(text, &argument.origin)));
    }
    flags
}

/// Go's spellings. YAML's own, such as a bare `yes`, have become `true` by now.
pub(super) fn boolean(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("is neither true nor false; write one of those"),
    }
}

fn port(text: &str) -> Result<u16, &'static str> {
    text.parse().map_err(|_| "is not a port; give a number up to 65535")
}

pub(super) fn server_url(text: &str) -> Result<Target, &'static str> {
    let target = Url::parse(text).ok().filter(|url| url.scheme() == "https").and_then(|url| {
        let port = url.port_or_known_default().filter(|&port| port != 0)?;
        format!("{}:{port}", url.host_str()?).parse().ok()
    });
    target.ok_or("is not a server's URL; write it as https://HOST:PORT")
}
