//! Finds settings that are valid one by one, but are missing a companion or conflict with another.

use std::net::SocketAddr;

use hawser_health::{CredentialFiles, ProbeKind};
use hawser_net::Target;

use super::flags::{NodeFlags, Reclaim, SendProxy, ServiceFlags, WhenNoneReady};
use super::values::Listen;

pub(super) const BACKENDS_MAX: usize = 1024;
pub(super) const LISTENS_MAX: usize = 32;
pub(super) const SOURCES_MAX: usize = 256;

/// A `&'static str` in a variant is a flag, with its dashes.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ValidationError {
    #[error("there is nothing to listen on")]
    NoListen,
    #[error("there is no server to relay to")]
    NoBackend,
    #[error("{0} {1}")]
    ListTooLong(&'static str, ListTooLong),
    #[error("--listen {0} is given twice")]
    DuplicateListen(SocketAddr),
    #[error("--backend {0} is hawser's own listener")]
    BackendIsListener(Target),
    #[error("--backup {0} is hawser's own listener")]
    BackupIsListener(Target),
    #[error("every server is a backup")]
    OnlyBackups,
    #[error("--weight names {0}, which is not a backend")]
    WeightWithoutBackend(Target),
    #[error("--weight gives {0} two weights")]
    TwoWeights(Target),
    #[error("{0} {1} is a name, and a node's servers are listed by address")]
    UnknownNameWithNode(&'static str, Target),
    #[error("--kubeconfig and {0} both say how to probe")]
    ConflictsWithKubeconfig(&'static str),
    #[error("--cert needs its key")]
    CertWithoutKey,
    #[error("--key needs its certificate")]
    KeyWithoutCert,
    #[error("--probe http has no TLS to use credentials with")]
    CredentialsWithoutTls,
    #[error("this --probe needs credentials")]
    ProbeWithoutCredentials,
    #[error("--when-none-ready refuse needs to know what is ready")]
    RefuseWithoutProbe,
    #[error("--balance nearest needs probes to measure round trips")]
    NearestWithoutProbe,
    #[error("--probe-path needs a probe that asks for a path")]
    ProbePathUnused,
    #[error("--discover needs servers that list each other")]
    DiscoveryUnsupported,
    #[error("--share-port needs the port that is to be shared")]
    SharedPortZero,
    #[error("--reclaim auto needs a port that is shared")]
    ReclaimWithoutSharing,
    #[error("--node works out {0} by itself")]
    ConflictsWithNode(&'static str),
    #[error("the servers of RKE2 and k3s do not accept the header of --send-proxy")]
    SendProxyWithNode,
    #[error("{0} describes an RKE2 or k3s node")]
    RequiresNode(&'static str),
    #[error("--egress-proxy needs a proxy")]
    NoEgressProxy,
    /// The message comes from `hawser-net`, and includes its remedy.
    #[error("{0}")]
    InvalidEgressProxy(String),
}

impl ValidationError {
    pub(super) fn remedy(&self) -> Option<&'static str> {
        let remedy = match self {
            Self::NoListen => "add --listen, such as --listen 127.0.0.1:6443",
            Self::NoBackend => "add --backend HOST:PORT for each",
            Self::ListTooLong(..) => ListTooLong::REMEDY,
            Self::DuplicateListen(_) | Self::TwoWeights(_) => "remove one",
            Self::OnlyBackups => "give --backend one that --backup does not name",
            Self::WeightWithoutBackend(_) => "write it as it is in --backend or --backup",
            Self::UnknownNameWithNode(..) => "give the IP address, or add the name to --backend",
            Self::BackendIsListener(_) | Self::BackupIsListener(_) => {
                "give the address of a real server"
            }
            Self::ConflictsWithKubeconfig(_) | Self::ConflictsWithNode(_) => {
                "give only one of them"
            }
            Self::CertWithoutKey => "add --key",
            Self::KeyWithoutCert => "add --cert",
            Self::CredentialsWithoutTls => "use --probe https",
            Self::ProbeWithoutCredentials => {
                "add --kubeconfig, or --ca with --cert and --key or --token-file"
            }
            Self::RefuseWithoutProbe | Self::NearestWithoutProbe => {
                "choose a --probe other than none"
            }
            Self::ProbePathUnused => "add --probe http, https or websocket",
            Self::DiscoveryUnsupported => "add --kubeconfig, or use --probe supervisor or etcd",
            Self::SharedPortZero => "give --listen a port other than 0",
            Self::ReclaimWithoutSharing => "add --share-port",
            Self::SendProxyWithNode => "remove it, or move it into another service's table",
            Self::RequiresNode(_) => "add --node",
            Self::NoEgressProxy => "set HTTPS_PROXY",
            Self::InvalidEgressProxy(_) => return None,
        };
        Some(remedy)
    }
}

/// The message follows the name of the flag or key.
#[derive(Debug, thiserror::Error)]
#[error("has {length} entries, and the limit for a service is {limit}")]
pub(crate) struct ListTooLong {
    length: usize,
    limit: usize,
}

impl ListTooLong {
    pub(super) const REMEDY: &str = "give fewer";

    pub(super) fn check(length: usize, limit: usize) -> Result<(), Self> {
        if length > limit { Err(Self { length, limit }) } else { Ok(()) }
    }
}

pub(super) fn check_service(
    flags: &ServiceFlags,
    credentials: &CredentialFiles,
    probe: ProbeKind,
) -> Result<(), ValidationError> {
    if flags.listen.is_empty() {
        return Err(ValidationError::NoListen);
    }
    if flags.backend.is_empty() {
        return Err(ValidationError::NoBackend);
    }
    check_list_lengths(flags)?;
    check_addresses(&flags.listen, &flags.backend)?;
    if let Err(ValidationError::BackendIsListener(backup)) =
        check_addresses(&flags.listen, &flags.backup)
    {
        return Err(ValidationError::BackupIsListener(backup));
    }
    check_credentials(credentials, probe)?;
    if flags.when_none_ready == Some(WhenNoneReady::Refuse) && probe == ProbeKind::None {
        return Err(ValidationError::RefuseWithoutProbe);
    }
    let probe_has_path = !matches!(probe, ProbeKind::None | ProbeKind::Tcp | ProbeKind::Etcd);
    if flags.probe_path.is_some() && !probe_has_path {
        return Err(ValidationError::ProbePathUnused);
    }
    if flags.discover && !probe.is_kubernetes() {
        return Err(ValidationError::DiscoveryUnsupported);
    }
    if flags.share_port && flags.listen.iter().any(|listen| listen.port() == 0) {
        return Err(ValidationError::SharedPortZero);
    }
    if flags.reclaim == Some(Reclaim::Auto) && !flags.share_port {
        return Err(ValidationError::ReclaimWithoutSharing);
    }
    Ok(())
}

/// Refuses the settings that `--node` takes from the node's files.
pub(super) fn check_with_node(flags: &ServiceFlags) -> Result<(), ValidationError> {
    let conflict = first_set(&[
        ("--listen", !flags.listen.is_empty()),
        ("--kubeconfig", flags.kubeconfig.is_some()),
        ("--ca", flags.ca.is_some()),
        ("--cert", flags.cert.is_some()),
        ("--key", flags.key.is_some()),
        ("--token-file", flags.token_file.is_some()),
        ("--probe", flags.probe.is_some()),
        ("--probe-path", flags.probe_path.is_some()),
        // No backend can pass readiness before the node has its certificates, so `refuse` would
        // reset the connections that fetch them.
        ("--when-none-ready", flags.when_none_ready == Some(WhenNoneReady::Refuse)),
    ]);
    if let Some(flag) = conflict {
        return Err(ValidationError::ConflictsWithNode(flag));
    }
    if flags.send_proxy.is_some_and(|version| version != SendProxy::Off) {
        return Err(ValidationError::SendProxyWithNode);
    }
    check_list_lengths(flags)
}

/// Refuses the settings that have no effect without `--node`.
pub(super) fn check_without_node(flags: &NodeFlags) -> Result<(), ValidationError> {
    let unused = first_set(&[
        ("--role", flags.role.is_some()),
        ("--data-dir", flags.data_dir.is_some()),
        ("--node-config", flags.node_config.is_some()),
    ]);
    match unused {
        Some(flag) => Err(ValidationError::RequiresNode(flag)),
        None => Ok(()),
    }
}

/// Refuses an address that is listened on twice, and a backend that would loop back to a listener.
pub(super) fn check_addresses(
    listen: &[Listen],
    backends: &[Target],
) -> Result<(), ValidationError> {
    let listeners: Vec<_> = listen.iter().flat_map(|listen| listen.addresses()).collect();
    for (index, &listener) in listeners.iter().enumerate() {
        if listener.port() != 0 && listeners[..index].contains(&listener) {
            return Err(ValidationError::DuplicateListen(listener));
        }
        if let Some(backend) = backends.iter().find(|backend| backend.reaches(listener)) {
            return Err(ValidationError::BackendIsListener(backend.clone()));
        }
    }
    Ok(())
}

fn check_list_lengths(flags: &ServiceFlags) -> Result<(), ValidationError> {
    ListTooLong::check(flags.listen.len(), LISTENS_MAX)
        .map_err(|error| ValidationError::ListTooLong("--listen", error))?;
    ListTooLong::check(flags.source.len(), SOURCES_MAX)
        .map_err(|error| ValidationError::ListTooLong("--source", error))?;
    ListTooLong::check(flags.backend.len(), BACKENDS_MAX)
        .map_err(|error| ValidationError::ListTooLong("--backend", error))
}

fn check_credentials(files: &CredentialFiles, probe: ProbeKind) -> Result<(), ValidationError> {
    let pem_flag = first_set(&[
        ("--ca", files.ca.is_some()),
        ("--cert", files.cert.is_some()),
        ("--key", files.key.is_some()),
    ]);
    if files.kubeconfig.is_some()
        && let Some(flag) = pem_flag
    {
        return Err(ValidationError::ConflictsWithKubeconfig(flag));
    }
    if files.cert.is_some() && files.key.is_none() {
        return Err(ValidationError::CertWithoutKey);
    }
    if files.key.is_some() && files.cert.is_none() {
        return Err(ValidationError::KeyWithoutCert);
    }
    if probe == ProbeKind::Http && !files.is_empty() {
        return Err(ValidationError::CredentialsWithoutTls);
    }
    if matches!(probe, ProbeKind::Apiserver | ProbeKind::Supervisor) && files.is_empty() {
        return Err(ValidationError::ProbeWithoutCredentials);
    }
    Ok(())
}

/// Takes flags, each with whether it is set.
fn first_set(flags: &[(&'static str, bool)]) -> Option<&'static str> {
    flags.iter().find(|(_, is_set)| *is_set).map(|(flag, _)| *flag)
}
